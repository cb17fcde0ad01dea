//! The real drivers where the kernel refuses something. Each test runs again in a child process,
//! under a seccomp filter that does the refusing.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::PoisonError;
use std::{env, thread};

use cairnlog_disk::{Disk, DriverKind, Io, Open};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::rig::{DESCRIPTORS, Rig, contents, filled, skip, start_write};

const IN_CHILD: &str = "CAIRNLOG_TEST_UNDER_FILTER";

/// A system call, and conditions on its arguments.
type Refusal = (libc::c_long, Vec<(u8, SeccompCmpOp, libc::c_int)>);

fn filter(refusals: Vec<Refusal>, errno: i32) -> Result<BpfProgram, seccompiler::BackendError> {
    let condition =
        |(arg, op, value)| SeccompCondition::new(arg, SeccompCmpArgLen::Dword, op, value as u64);
    let mut rules = BTreeMap::new();
    for (call, conditions) in refusals {
        let conditions: Vec<_> = conditions.into_iter().map(condition).collect::<Result<_, _>>()?;
        let rule = (!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?;
        rules.insert(call, Vec::from_iter(rule));
    }
    let refuse = SeccompAction::Errno(errno as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, env::consts::ARCH.try_into()?)?
        .try_into()
}

fn refusing(refusal: Refusal, errno: i32, also: &[&str], body: impl FnOnce()) {
    refusing_all(vec![refusal], errno, also, body);
}

/// Runs `body`, and the conformance tests whose names contain one of `also`, under the refusals.
fn refusing_all(refusals: Vec<Refusal>, errno: i32, also: &[&str], body: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_some() {
        return body();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let name = thread::current().name().unwrap().to_owned();
    child.env(IN_CHILD, "1").args([&name, "--skip", "::simulated"]).args(also);
    // A filter binds the thread that applies it, and that thread's children.
    let spawn = move || {
        let program = filter(refusals, errno).map_err(|error| error.to_string())?;
        seccompiler::apply_filter(&program).map_err(|error| error.to_string())?;
        let _alone = DESCRIPTORS.write().unwrap_or_else(PoisonError::into_inner);
        Ok::<_, String>(child.output().unwrap())
    };
    match thread::spawn(spawn).join().unwrap() {
        Err(error) => skip(format_args!("no seccomp filter: {error}")),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success() && said.contains(&format!("{name} ... ok")), "{said}");
        }
    }
}

fn writes_and_reads_back(rig: &Rig) {
    let file = rig.open("f", Open::CREATE.direct(true)).unwrap();
    start_write(&file, filled(5, 4096), 0, true).wait(&rig.disk).unwrap();
    assert_eq!(contents(&*file), [5; 4096]);
}

fn does_without_io_uring() {
    let error = Disk::new(Io::Uring).unwrap_err();
    assert!(error.to_string().starts_with("io_uring is not available: "), "{error}");
    let rig = Rig::real(Io::Auto).unwrap();
    assert_eq!(rig.disk.kind(), DriverKind::Blocking);
    writes_and_reads_back(&rig);
}

#[test]
fn plain_calls_take_over_where_no_ring_can_be_made() {
    refusing((libc::SYS_io_uring_setup, vec![]), libc::EPERM, &[], does_without_io_uring);
}

#[test]
fn plain_calls_take_over_where_no_ring_can_be_entered() {
    refusing((libc::SYS_io_uring_enter, vec![]), libc::ENOSYS, &[], does_without_io_uring);
}

#[test]
fn writes_are_buffered_where_o_direct_is_refused() {
    let direct = SeccompCmpOp::MaskedEq(libc::O_DIRECT as u64);
    let conditions = vec![(1, SeccompCmpOp::Eq, libc::F_SETFL), (2, direct, libc::O_DIRECT)];
    let also = ["conformance::files", "conformance::started"];
    refusing((libc::SYS_fcntl, conditions), libc::EINVAL, &also, || {
        let rig = Rig::real(Io::Auto).unwrap();
        assert_eq!(rig.open("f", Open::CREATE.direct(true)).unwrap().alignment(), 1);
        writes_and_reads_back(&rig);
    });
}

#[test]
fn alignment_is_4_kib_where_statx_is_missing() {
    refusing((libc::SYS_statx, vec![]), libc::ENOSYS, &[], || {
        let rig = Rig::real(Io::Auto).unwrap();
        let alignment = rig.open("f", Open::CREATE.direct(true)).unwrap().alignment();
        assert!(matches!(alignment, 1 | 4096), "{alignment}");
        writes_and_reads_back(&rig);
    });
}

#[test]
fn zeros_are_written_where_fallocate_is_missing() {
    refusing((libc::SYS_fallocate, vec![]), libc::EOPNOTSUPP, &["allocating_only"], || {
        let rig = Rig::real(Io::Auto).unwrap();
        let file = rig.open("f", Open::CREATE.direct(true)).unwrap();
        file.allocate(3 << 19).unwrap();
        assert!(contents(&*file) == vec![0; 3 << 19]);
    });
}

#[test]
fn a_started_write_lands_when_descriptors_have_run_out() {
    let conditions = vec![(1, SeccompCmpOp::Eq, libc::F_DUPFD_CLOEXEC)];
    refusing((libc::SYS_fcntl, conditions), libc::EMFILE, &[], || {
        writes_and_reads_back(&Rig::real(Io::Auto).unwrap());
    });
}

/// As on ZFS with pages of 16 KiB, which states no alignment.
#[test]
fn writes_are_buffered_where_direct_blocks_of_4_kib_are_refused() {
    let statx = vec![(3, SeccompCmpOp::Eq, libc::STATX_DIOALIGN as libc::c_int)];
    let second_block = vec![(2, SeccompCmpOp::Eq, 4096), (3, SeccompCmpOp::Eq, 4096)];
    let refusals = vec![(libc::SYS_statx, statx), (libc::SYS_pread64, second_block)];
    refusing_all(refusals, libc::EINVAL, &[], || {
        let rig = Rig::real(Io::Auto).unwrap();
        rig.file("segment", &[0; 64 << 10]);
        assert_eq!(rig.open("segment", Open::WRITE.direct(true)).unwrap().alignment(), 1);
        writes_and_reads_back(&rig);
    });
}
