//! A simulated machine for crash tests, behind the feature `sim`.
//!
//! A [`Sim`] has one file system and any number of processes, each of which is a
//! [`Disk`](crate::Disk). Everything runs on the calling thread in virtual time, and every choice
//! comes from a seed, so a failure replays exactly.
//!
//! The module `cairnlog::sim` has an example.
//!
//! # Files
//!
//! A write is visible at once, and durable after a sync of its file that was issued after the
//! write completed. A power cut leaves each unsynced sector, and each unsynced length, old or at
//! any of its unsynced versions, independently. The seed favours the cases all, none, all but one,
//! only one, a prefix and a suffix.
//!
//! A sync that fails gives up on all of the file's unsynced writes. Buffered ones stay in the page
//! cache, marked clean: buffered reads and maps show them, direct reads do not, and no later sync
//! saves them unless their page is written again. As on Linux, each file that was open at the
//! time hears of the failure once, so of two syncs in flight on one open file, one may succeed.
//!
//! # Directories
//!
//! A change to a name is durable once its directory is synced. Syncing a file does not make its
//! name durable, nor does syncing a directory make its own. A power cut keeps any subset of the
//! unsynced changes, except that a change that is kept, or synced, brings along those that it
//! builds on:
//!
//! | change | builds on |
//! |---|---|
//! | any | earlier changes to the same names |
//! | removing or replacing a directory | the changes that emptied it |
//! | a move to another directory | the changes that named that directory and those above it |
//!
//! So a rename or an exchange never loses a file. One between two directories is certain only
//! when both are synced. Until then it may be undone as a whole, and a regular file may be left
//! with both names if only its new directory was synced. That is harsher than ext4 and XFS, so
//! that code which passes does not depend on their journals.
//!
//! A directory that a process has opened stays its own when it is renamed. Open journals notice
//! what [`Sim::remove`] and [`Sim::rename`] do to their files within a second, as real ones do.
//!
//! # Scheduling
//!
//! Jobs, started operations and their completions run in seeded order while a process waits or
//! sleeps, and nested within any call that does I/O. Spawning, starting an operation, asking for
//! the time or a random number, and dropping a file or a map never run other code. Real threads
//! must not take part: a wait that only they could end counts as a deadlock.
//!
//! # Death
//!
//! After a kill or a power cut, each I/O call of the process fails at once and changes nothing.
//! Its jobs still run, its completions hear an error and its timers fire at once, so the code on
//! top unwinds and can be dropped. Timers that it sets later fire only for a waiter. Its locks
//! end, except on a file where a started write has yet to land.
//!
//! # Panics
//!
//! These are bugs in the code under test. They panic with the seed, even from within a task that
//! nobody awaits:
//!
//! - two writes in flight that overlap;
//! - a write to, or a truncation of, bytes that are mapped;
//! - a wait inside a job, or one that nothing ends.

pub(crate) mod config;
pub(crate) mod control;
mod crash;
mod dice;
mod fault;
mod file;
mod fs;
mod handles;
mod op;
pub(crate) mod outside;
mod panics;
mod perform;
mod process;
mod ranges;
mod scheduler;
mod started;
mod state;
mod survival;
mod teardown;

pub use config::Config;
pub use control::Sim;
pub use fault::{Effect, Fault, Rule};
pub use op::{Op, OpKind};
pub(crate) use panics::count_panics;
pub use survival::{Keep, Unsynced};
