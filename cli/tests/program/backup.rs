//! `cairnlog backup`, with a directory.

use crate::shell::*;

#[test]
fn a_backup_is_listed_verified_restored_and_deleted() {
    let shell = Shell::with_log(30);
    shell.write("state/total", "55");
    shell.ok("cairnlog snapshot create s --from state --index 10");
    let before = shell.fingerprint("s");
    let first = shell.ok("cairnlog backup create s --to b --checkpoint 20");
    let second = shell.ok("cairnlog backup create s --to b --rate-limit 1MiB");
    let (first, second) = (first.trim(), second.trim());
    assert_eq!(shell.fingerprint("s"), before);

    assert_says(
        &shell.ok("cairnlog backup list b"),
        &[first, second, "records 11 to 20, at checkpoint 20"],
    );
    let listed = shell.json(&format!("cairnlog backup list b --json --id {first}"));
    assert_eq!(
        (&listed[0]["snapshot"], &listed[0]["last_index"]),
        (&"10-1-10-10".into(), &20.into())
    );
    assert_eq!(shell.ok("cairnlog backup verify b"), format!("{first}: sound\n{second}: sound\n"));

    assert_eq!(
        shell.ok("cairnlog backup restore b --to latest; cairnlog read latest"),
        seq(11..=30)
    );
    shell.ok(&format!("mkdir old; cd old; cairnlog backup restore ../b --to . --id {first}"));
    assert_eq!(shell.ok("cairnlog verify old >&2; cairnlog read old"), seq(11..=20));
    assert_eq!(shell.ok("cairnlog snapshot export old --to out >&2; cat out/total"), "55");
    shell.ends("cairnlog backup restore b --to old", 1, &["neither absent nor an empty"]);

    assert_eq!(shell.ok("cairnlog backup delete b --keep 1").trim(), first);
    shell.ends(
        &format!("cairnlog backup delete b --id {first}"),
        1,
        &["there is no backup", first],
    );
    shell.ok(&format!("cairnlog backup delete b --id {second}"));
    assert_eq!(shell.ok("cairnlog backup list b; ls b/objects"), "");
}

#[test]
fn a_backup_works_beside_a_writer() {
    let shell = Shell::new();
    let mut writer = shell.start("append s --ack");
    writer.send("1\n");
    assert_eq!(writer.line(), "1");
    shell.ok("cairnlog backup create s --to b");
    writer.send("2\n");
    assert_eq!(writer.line(), "2");
    assert_eq!(shell.ok("cairnlog backup restore b --to r; cairnlog read r"), "1\n");
}

#[test]
fn an_altered_object_is_named_with_status_3() {
    let shell = Shell::new();
    shell.ok("echo needle | cairnlog append s; cairnlog backup create s --to b");
    let object = shell.spoil("b", "needle");
    assert_says(&shell.ends("cairnlog backup verify b", 3, &[&object]), &[&object]);
    shell.ends("cairnlog backup restore b --to r", 3, &[&object]);
    assert_eq!(shell.ok("ls -A"), "b\ns\n");
}

#[test]
fn a_newer_format_is_not_listed_as_damage() {
    let (shell, newer) = (Shell::new(), [&b"CAIRNBAK\x02\0\0\0"[..], &[0; 32]].concat());
    shell.write("b/backups/1-00000000", cairnlog::backup::fuzzing::resealed(&newer));
    shell.write("b/backups/2-00000000", "noise");
    let listed = shell.json("cairnlog backup list b --json");
    let told = |at: usize| ["damage", "unsupported"].map(|key| listed[at][key].is_string());
    assert_eq!([told(0), told(1)], [[false, true], [true, false]]);
}

#[test]
fn a_mistake_gets_its_status_and_creates_nothing() {
    let shell = Shell::with_log(3);
    for (arguments, status, words) in [
        ("create nowhere --to b", 1, "there is no store"),
        ("create s --to b --checkpoint 4", 1, "the log ends before it"),
        ("create s --to gs://bucket/x", 1, "not to gs://"),
        ("create s --to file://b", 1, "not to file://"),
        ("create s --to s3:/bucket/x", 1, "its two slashes"),
        ("verify s --id 1-00000000", 1, "there is no backup 1-00000000"),
        ("list b", 1, "No such file"),
        ("verify s", 1, "there is no backup in s"),
        ("restore s --to r", 1, "there is no backup in s"),
        ("delete b --keep 1", 1, "No such file"),
        ("delete b", 2, "--id"),
        ("list b --id latest", 2, "not a backup id"),
    ] {
        shell.ends(&format!("cairnlog backup {arguments}"), status, &[words]);
    }
    assert_eq!(shell.ok("ls -A"), "s\n");
}
