//! The same random calls on the kernel and on the simulation must give the same answers.

use std::io;
use std::sync::Arc;

use cairnlog_disk::sim::Sim;
use cairnlog_disk::{File, Io, Lock, Open};
use fastrand::Rng;

use crate::rig::{Rig, contents};

fn path(rng: &mut Rng) -> String {
    let depth = rng.choice([1, 1, 1, 2, 2, 3]).unwrap();
    (0..depth).map(|_| rng.choice(["a", "b", "c"]).unwrap()).collect::<Vec<_>>().join("/")
}

/// Makes one random call, and describes it and its outcome.
fn call(rig: &Rig, files: &mut Vec<Arc<dyn File>>, rng: &mut Rng) -> (String, io::Result<String>) {
    let (a, b) = (path(rng), path(rng));
    let (disk, from, to) = (&rig.disk, rig.at(&a), rig.at(&b));
    let (offset, len, byte) = (rng.u64(..10_000), rng.usize(1..6000), rng.u8(..3));
    let range = offset % 16..offset % 16 + 1 + len as u64 % 4;
    let file = rng.choice(files.clone());
    let done = |()| String::new();
    let choice = rng.u8(..20);
    let result = match (choice, file) {
        (0, _) => disk.create_dir(&from).map(done),
        (1, _) => disk.remove_dir(&from).map(done),
        (2, _) => disk.remove_file(&from).map(done),
        (3 | 4, _) => disk.rename(&from, &to).map(done),
        (5, _) => disk.exchange(&from, &to).map(done),
        (6, _) => disk.hard_link(&from, &to).map(done),
        (7, _) => disk.list(&from).map(|entries| format!("{entries:?}")),
        (8, _) => disk.sync_dir(&from).map(done),
        (9, Some(file)) => file.write_all_at(&vec![byte; len], offset).map(done),
        (10, Some(file)) => file.set_len(offset).map(done),
        (11, Some(file)) => file.allocate(offset).and_then(|()| file.sync_data()).map(done),
        (12, Some(file)) => Ok(format!("{:?}", contents(&*file))),
        (13, Some(file)) => file.metadata().map(|found| format!("{} {}", found.len, found.links)),
        (14, Some(file)) => file.try_lock(range, Lock::Shared).map(|got| got.to_string()),
        (15, Some(file)) => file.try_lock(range, Lock::Exclusive).map(|got| got.to_string()),
        (16, Some(file)) => file.unlock(range).map(done),
        (17, Some(file)) => file.find_lock(range).map(|found| found.is_some().to_string()),
        _ => {
            let how =
                rng.choice([Open::READ, Open::WRITE, Open::CREATE, Open::CREATE_NEW]).unwrap();
            disk.open(&from, how).map(|file| files.insert(0, file)).map(done)
        }
    };
    files.truncate(4);
    (format!("call {choice} on {a} and {b}"), result)
}

/// XFS says EEXIST where others say ENOTEMPTY.
fn code(error: io::Error) -> Option<i32> {
    error.raw_os_error().map(|code| if code == libc::ENOTEMPTY { libc::EEXIST } else { code })
}

#[test]
fn the_simulation_answers_as_the_kernel_does() {
    for seed in 0..40 {
        let rigs = [Rig::real(Io::Blocking).unwrap(), Rig::simulated(Sim::new(seed))];
        let mut runs = rigs.each_ref().map(|rig| (rig, Vec::new(), Rng::with_seed(seed)));
        for step in 0..400 {
            let [(what, real), (_, simulated)] =
                runs.each_mut().map(|(rig, files, rng)| call(rig, files, rng));
            assert_eq!(simulated.map_err(code), real.map_err(code), "{seed}, {step}: {what}");
        }
    }
}
