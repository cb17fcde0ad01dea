//! Moving a directory aside under its writer, and putting another in its place.

use std::path::Path;

use cairnlog_disk::internal::SimFilesExt;

use crate::machine::Machine;

/// What stands where a directory was. It has all the same names, and nothing may touch it.
#[must_use]
pub(crate) struct Decoy {
    dir: &'static str,
    digest: u64,
}

fn aside(dir: &str) -> String {
    format!("{dir}.aside")
}

impl Decoy {
    pub(crate) fn replace(machine: &mut Machine, dir: &'static str) -> Self {
        note!("{dir} is moved aside, and replaced");
        let (sim, files) = (&machine.sim, machine.sim.files(dir).unwrap());
        sim.rename(dir, aside(dir)).unwrap();
        files.iter().for_each(|file| sim.write(file, "decoy").unwrap());
        ["pending", "snapshots"]
            .iter()
            .for_each(|it| sim.create_dir_all(Path::new(dir).join(it)).unwrap());
        machine.tally.moves += 1;
        Self { dir, digest: sim.digest(dir).unwrap() }
    }

    /// Checks it, and moves the real directory back.
    pub(crate) fn remove(self, Machine { sim, .. }: &Machine) {
        let Self { dir, digest } = self;
        note!("{dir} is moved back");
        assert_eq!(sim.digest(dir).unwrap(), digest, "what took the place of {dir} was changed");
        sim.remove(dir).unwrap();
        sim.rename(aside(dir), dir).unwrap();
    }
}
