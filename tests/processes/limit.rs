//! Lowering the limits of this process for a while.

use std::io::Write;

use rustix::process::{Resource, Rlimit, Uid, geteuid, getrlimit, setrlimit};

/// Restores the limit when it is dropped.
#[must_use]
pub(crate) struct Lowered(Resource, Rlimit);

pub(crate) fn lower(resource: Resource, to: u64) -> Lowered {
    let before = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(to), ..before }).unwrap();
    Lowered(resource, before)
}

impl Drop for Lowered {
    fn drop(&mut self) {
        setrlimit(self.0, self.1).unwrap();
    }
}

/// Makes the limit on threads bind this thread and those that it starts, as it does not bind root.
/// If that cannot be done here, it says that the test is skipped.
pub(crate) fn can_limit_threads() -> bool {
    if geteuid().is_root() {
        _ = rustix::thread::set_thread_uid(Uid::from_raw(65534));
    }
    let lowered = lower(Resource::Nproc, 1);
    let binds = std::thread::Builder::new().spawn(|| ()).is_err();
    drop(lowered);
    if !binds {
        _ = writeln!(std::io::stderr(), "skipped: the limit on threads has no effect here");
    }
    binds
}

/// The bytes of the line `name` in `/proc/self/status`.
pub(crate) fn memory(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap() << 10
}
