//! The program's account of itself, and of the disk.

use crate::shell::{Shell, assert_says};

#[test]
fn version_names_the_format() {
    let (program, format) = (env!("CARGO_PKG_VERSION"), cairnlog::FORMAT_VERSION);
    let expected = format!("cairnlog {program} (format version {format})\n");
    assert_eq!(Shell::new().ok("cairnlog --version"), expected);
}

#[test]
fn every_command_has_an_example_and_is_in_the_manual() {
    let sh = Shell::new();
    let help = sh.ok("cairnlog --help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|command| *command != "help").collect();
    assert!(commands.contains(&"append") && commands.contains(&"man"), "{commands:?}");
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/cli.md"));
    let manual = manual.unwrap();
    sh.ok("cairnlog man --to pages");
    for command in commands {
        let help = sh.ok(&format!("cairnlog {command} --help"));
        assert_says(&help, &["Example", &format!("cairnlog {command} "), "--io"]);
        assert_says(&manual, &[&format!("`{command}")]);
        assert_says(&sh.ok(&format!("cat pages/cairnlog-{command}.1")), &[".SH SYNOPSIS"]);
    }
    assert_says(&sh.ok("cairnlog man"), &[".TH cairnlog 1", "Exit status"]);
}

#[test]
fn bash_completes_a_subcommand() {
    let script = "source <(cairnlog completions bash); COMP_WORDS=(cairnlog snapshot rec)
                  COMP_CWORD=2; _cairnlog cairnlog rec snapshot; echo ${COMPREPLY[@]}";
    assert_eq!(Shell::new().ok(script), "receive\n");
}

#[test]
fn bench_measures_and_cleans_up() {
    let sh = Shell::new();
    let report = sh.json("mkdir disk; cairnlog bench disk --seconds 0.05 --json");
    let results = report["results"].as_array().unwrap();
    assert!(results.contains(&report["best"]));
    assert!(results.iter().all(|result| result["commits_per_second"].as_f64() > Some(0.0)));
    assert_eq!(sh.ok("ls -A disk"), "");
    sh.ends("cairnlog bench absent", 1, &["absent"]);
}
