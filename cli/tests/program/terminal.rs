//! What reaches a terminal, and what does not reach anything else.

use std::fs::File;
use std::io::Read;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::shell::{Shell, assert_says};

/// All that `script` shows on a terminal, and its status.
fn on_terminal(sh: &Shell, script: &str) -> (String, Option<i32>) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut screen = File::from(openpt(flags).unwrap());
    unlockpt(&screen).unwrap();
    let side = || ioctl_tiocgptpeer(&screen, flags).unwrap();
    let mut command = sh.command(script);
    command.env("TERM", "xterm").stdin(side()).stdout(side()).stderr(side());
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // A terminal ends in an error, once its other side is closed.
    screen.read_to_end(&mut shown).unwrap_err();
    (String::from_utf8(shown).unwrap().replace("\r\n", "\n"), child.wait().unwrap().code())
}

#[test]
fn control_characters_are_escaped() {
    let sh = Shell::new();
    sh.write("in", ["é\x1b[2J\r\x7f\u{9b}\u{202e}\n".as_bytes(), b"\xff\n"].concat());
    sh.ok("cairnlog append s in --label $'l\\e'; cairnlog hold set s $'h\\e' --from 1");
    let show = |arguments| on_terminal(&sh, &format!("cairnlog {arguments} --io blocking")).0;
    assert_eq!(show("read s"), "é\\x1b[2J\\r\\x7f\\u{9b}\\u{202e}\n\\xff\n");
    let json = r#"{"index":1,"term":1,"data":"é\u001b[2J\r\u007f\u009b\u202e"}"#;
    assert_eq!(show("read s --format jsonl --to 1").trim(), json);
    assert_says(&show("info s"), &[r"l\x1b", r"h\x1b"]);
    assert_says(&show("hold list s"), &[r"h\x1b"]);
    assert_says(&show("info $'no\\e[2J'"), &[r"no\x1b[2J"]);
    assert!(!show("info s $'--\\e[2J\\a'").contains(['\x1b', '\x07']));
}

#[test]
fn bars_and_notes_are_for_terminals_only() {
    let sh = Shell::new();
    sh.ok("seq 1000 > in");
    let (shown, status) = on_terminal(&sh, "cairnlog append s in");
    assert_says(&shown, &["appending", "appended records 1 to 1000"]);
    assert_eq!(status, Some(0));
    assert_eq!(sh.ok("cairnlog append s in --io blocking 2>&1"), "");
    sh.ends("cairnlog append s in --verbose", 0, &["appended records 2001 to 3000"]);
}

#[test]
fn chunks_do_not_pass_through_a_terminal() {
    let sh = Shell::with_log(1);
    sh.ok("touch f; cairnlog snapshot create s --from f --index 1");
    for command in ["send s", "receive r"] {
        let (shown, status) = on_terminal(&sh, &format!("cairnlog snapshot {command}"));
        assert_says(&shown, &["terminal"]);
        assert_eq!(status, Some(2));
    }
    assert!(!sh.path("r").exists());
}
