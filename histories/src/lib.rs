//! Whole histories on the simulated disk, crashed anywhere and checked against a model.
//!
//! A history is a sequence of steps that dice choose from a world's table. A broken promise
//! panics. To add an operation, write a method on the world and give it a row in the table.
//! `docs/internals/testing.md` has the commands.

#[macro_use]
mod trace;
mod archive;
mod backup;
mod decoy;
mod dice;
mod harm;
mod journal;
mod machine;
mod model;
mod site;
mod store;
mod world;

use std::panic::catch_unwind;

use crate::site::Site;
use dice::Dice;
pub use journal::real::run_on_disk;
pub use machine::Tally;
pub use trace::{Trace, set_trace};

/// What a history exercises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A journal alone.
    Journal,
    /// One store, or two with snapshots travelling between them.
    Store,
    /// A store and its backups.
    Backup,
    /// A set of journals, whose members come and go.
    Set,
    /// Like [`Store`](Self::Store), where each is a set's member.
    SetStore,
    /// Like [`Backup`](Self::Backup), of a set's member.
    SetBackup,
    /// A store that is archived, pruned, and restored to any point.
    Archive,
    /// The same of a whole set.
    SetArchive,
}

impl Subject {
    /// All of them.
    pub const ALL: [Self; 8] = [
        Self::Journal,
        Self::Store,
        Self::Backup,
        Self::Set,
        Self::SetStore,
        Self::SetBackup,
        Self::Archive,
        Self::SetArchive,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::Store => "store",
            Self::Backup => "backup",
            Self::Set => "set",
            Self::SetStore => "set-store",
            Self::SetBackup => "set-backup",
            Self::Archive => "archive",
            Self::SetArchive => "set-archive",
        }
    }

    fn play(self, dice: Dice) -> Tally {
        match self {
            Self::Journal => world::play::<journal::World>(dice, Site::Alone),
            Self::Store => world::play::<store::World>(dice, Site::Alone),
            Self::Backup => world::play::<backup::World>(dice, Site::Alone),
            Self::Set => world::play::<journal::World>(dice, Site::InSet),
            Self::SetStore => world::play::<store::World>(dice, Site::InSet),
            Self::SetBackup => world::play::<backup::World>(dice, Site::InSet),
            Self::Archive => world::play::<archive::World>(dice, Site::Alone),
            Self::SetArchive => world::play::<archive::World>(dice, Site::InSet),
        }
    }

    /// Runs the history of `seed`. An error says how to replay it; the panic has said what broke.
    pub fn run(self, seed: u64) -> Result<Tally, String> {
        catch_unwind(|| self.play(Dice::seeded(seed))).map_err(|_| {
            let name = self.name();
            format!(
                "{name} seed {seed} fails: cargo run -p cairnlog-histories -- replay {name} {seed}"
            )
        })
    }
}

/// Runs the history that a fuzzer's `bytes` spell out, and panics if it breaks a promise.
pub fn run_bytes(bytes: &[u8]) -> Tally {
    let mut dice = Dice::loaded(bytes);
    dice.pick(&Subject::ALL).play(dice)
}
