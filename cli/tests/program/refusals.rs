//! Wrong paths, labels, permissions and arguments.

use std::os::unix::process::CommandExt;
use std::process::Command;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::shell::{PROGRAM, Shell, assert_says};

/// All that need a store, with `DIR` for its path.
const NEED_A_STORE: [&str; 14] = [
    "read DIR",
    "truncate DIR --after 1",
    "compact DIR --up-to 1 --force",
    "info DIR",
    "verify DIR",
    "repair DIR",
    "repair DIR --apply",
    "hold list DIR",
    "hold release DIR h",
    "snapshot create DIR --from file --index 1",
    "snapshot list DIR",
    "snapshot delete DIR --id 1-1-1-1",
    "snapshot export DIR --to out",
    "snapshot send DIR",
];

#[test]
fn path_without_a_store_gets_one_sentence_and_stays_as_it_is() {
    let sh = Shell::new();
    sh.ok("echo text > file && mkdir empty");
    let causes = [
        ("missing", "there is no store in missing"),
        ("empty", "there is no store in empty"),
        ("file", "file is not a directory"),
    ];
    for command in NEED_A_STORE {
        for (dir, cause) in causes {
            let script = format!("cairnlog {} --io blocking 2>&1", command.replace("DIR", dir));
            let said = sh.ends(&script, 1, &[]);
            assert!(said.contains(cause) && said.lines().count() == 1, "{script}: {said}");
        }
    }
    sh.ends("echo a | cairnlog append file", 1, &["file is not a directory"]);
    assert_eq!(sh.ok("find . | sort; cat file"), ".\n./empty\n./file\ntext\n");
}

#[test]
fn unreadable_input_creates_no_store() {
    let sh = Shell::new();
    sh.ends("cairnlog append s absent", 1, &["cannot open absent: No such file"]);
    sh.ends("cairnlog append s .", 1, &["it is a directory"]);
    assert!(!sh.path("s").exists());
}

#[test]
fn store_without_write_permission_can_only_be_read() {
    let sh = Shell::with_log(3);
    // Root may write anyway, and another user may not reach the build directory.
    sh.ok(&format!("ln '{PROGRAM}' . || cp '{PROGRAM}' .; chmod a+rx . cairnlog; chmod -R a=rX s"));
    let run = |arguments: &str| {
        let mut command = Command::new(sh.path("cairnlog"));
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        command.args(arguments.split(' ')).current_dir(sh.path("")).output().unwrap()
    };
    assert_eq!(run("read s").stdout, b"1\n2\n3\n");
    assert!(run("verify s").status.success());
    let refused = run("truncate s --after 1");
    assert_eq!(refused.status.code(), Some(1));
    assert_says(&String::from_utf8_lossy(&refused.stderr), &["Permission denied"]);
    assert_eq!(sh.ok("chmod -R u+w s; cairnlog read s"), "1\n2\n3\n");
}

#[test]
fn another_label_is_refused() {
    let sh = Shell::new();
    sh.ok("echo a | cairnlog append s --label orders");
    sh.ends("echo b | cairnlog append s --label users", 1, &["orders", "users"]);
    sh.ends("cairnlog read s --label users", 1, &["orders", "users"]);
    assert_eq!(sh.ok("echo c | cairnlog append s; cairnlog --label orders read s"), "a\nc\n");
}

#[test]
fn wrong_usage_is_status_2_and_does_nothing() {
    let sh = Shell::new();
    for (arguments, word) in [
        ("", "Usage"),
        ("apend s", "append"),
        ("append s --format csv", "jsonl"),
        ("append s --segment-size 63KiB", "64.00 KiB"),
        ("append s --segment-size big", "1MiB"),
        ("append s --io fast", "blocking"),
        ("read s --from x", "--from"),
        ("truncate s", "--after"),
        ("repair s --accept-loss", "--apply"),
        ("hold release s", "<NAME>"),
        ("snapshot delete s --id 7", "not a snapshot id"),
        ("snapshot create s --from f --index 1 --keep 0", "--keep"),
    ] {
        assert_eq!(sh.ends(&format!("cairnlog {arguments}"), 2, &[word]), "");
    }
    assert_eq!(sh.ok("ls"), "");
}

#[test]
fn sizes_take_both_kinds_of_unit() {
    let sh = Shell::new();
    for (size, bytes) in [("4096", 4096), ("2KiB", 2048), ("2kB", 2000), ("1MiB", 1 << 20)] {
        let script =
            format!("cairnlog append s /dev/zero --segment-size 1GB --max-record-size {size}");
        sh.ends(&script, 1, &[&format!(" {bytes} bytes")]);
    }
}

#[test]
fn full_output_is_status_5() {
    let sh = Shell::with_log(3);
    sh.ok("echo state > f && cairnlog snapshot create s --from f --index 1");
    for command in ["read s", "info s --json", "snapshot send s", "append s f --ack"] {
        sh.ends(&format!("cairnlog {command} > /dev/full"), 5, &["No space left"]);
    }
}

/// Runs `test` where the system call `call` fails with `errno`, unless that cannot be had here.
fn refusing(call: i64, errno: i32, test: impl FnOnce() + Send + 'static) {
    let (rules, refuse) = ([(call, Vec::new())].into(), SeccompAction::Errno(errno as u32));
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch).unwrap();
    // A filter binds the thread that applies it, and that thread's children.
    let filtered = || match seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()) {
        Ok(()) => test(),
        Err(error) => eprintln!("skipped: {error}"),
    };
    std::thread::spawn(filtered).join().unwrap();
}

#[test]
fn forbidden_io_uring_is_a_warning_unless_it_was_demanded() {
    refusing(libc::SYS_io_uring_setup, libc::EPERM, || {
        let sh = Shell::new();
        for command in ["append s", "snapshot receive s", "bench ."] {
            sh.ends(&format!("cairnlog {command} --io uring"), 1, &["io_uring"]);
        }
        assert_eq!(sh.ok("ls -A"), "");
        sh.ends("echo a | cairnlog append s", 0, &["warning", "plain system calls"]);
        assert_eq!(sh.info("s")["io"], "blocking");
        for command in NEED_A_STORE {
            let script = format!("cairnlog {} --io uring", command.replace("DIR", "s"));
            sh.ends(&script, 1, &["io_uring"]);
        }
    });
}

#[test]
fn full_disk_is_status_5_and_is_not_told_again_and_again() {
    let sh = Shell::with_log(3);
    refusing(libc::SYS_fallocate, libc::ENOSPC, move || {
        let said = sh.ends("seq 4 9999999 | cairnlog append s --io blocking 2>&1", 5, &[]);
        let last = sh.info("s")["last_index"].clone();
        assert_says(&said, &["No space left", &format!("the last index stored is {last}\n")]);
        assert!(said.lines().count() <= 3, "{said}");
        sh.ok(&format!("cairnlog read s | cmp - <(seq {last})"));
    });
}

#[test]
fn submits_that_the_kernel_refuses_for_a_while_are_made_again() {
    let sh = Shell::new();
    if !sh.run("strace -o /dev/null cairnlog append probe --io uring").status.success() {
        let note = b"skipped: this needs strace and io_uring\n";
        return std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
    }
    for errno in ["EAGAIN", "ENOMEM"] {
        let inject = format!("-e io_uring_enter -e inject=io_uring_enter:error={errno}:when=2..6");
        let append = format!("timeout 60 cairnlog append {errno} --io uring");
        sh.ok(&format!("seq 1000 | strace -f -o calls {inject} {append}; grep INJECTED calls"));
        sh.ok(&format!("cairnlog read {errno} | cmp - <(seq 1000)"));
    }
}
