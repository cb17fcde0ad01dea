//! Runs a suite's other tests again, in a process in which their subject is a member of a set.

use std::process::Command;

const VARIABLE: &str = "CAIRNLOG_AS_MEMBER";

pub(crate) fn is_as_member() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// Runs all tests but those whose names contain one of `left_out`.
pub(crate) fn as_member(left_out: &[&str]) {
    let skips = left_out.iter().chain(&["as_member"]).flat_map(|name| ["--skip", name]);
    let mut suite = Command::new(std::env::current_exe().unwrap());
    let output = suite.args(skips).env(VARIABLE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !report.contains(" 0 passed"), "{report}");
}
