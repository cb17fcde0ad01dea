//! A simulated machine, to crash-test a service on. It needs the feature `sim`.
//!
//! Everything runs on the calling thread in virtual time, and every choice comes from a seed, so a
//! failure replays exactly. [`cairnlog_disk::sim`] says what a power cut or a fault may do.
//!
//! This cuts the power at each disk operation of a small service:
//!
//! ```
//! use cairnlog::sim::{Fault, Sim};
//! use cairnlog::{Covers, Disk, Options, Recovered, Result, Store};
//!
//! /// Recovers a text, adds `more` to it, and takes a snapshot.
//! fn serve(disk: Disk, more: &str) -> Result<Vec<u8>> {
//!     let store = Store::open_blocking("/data", Options::default().disk(disk.clone()))?;
//!     let Recovered { snapshot, replay, snapshotter, .. } = store.recover_blocking()?;
//!     let mut text = snapshot.map_or(Ok(Vec::new()), |it| disk.read(&it.dir().join("text")))?;
//!     for record in replay {
//!         text.extend(record?.data());
//!     }
//!     let index = store.journal().append_blocking(more)?;
//!     text.extend(more.bytes());
//!     let pending = snapshotter.begin_blocking()?;
//!     disk.write_new(&pending.dir().join("text"), &text)?;
//!     pending.persist_blocking(Covers::through(index))?;
//!     Ok(text)
//! }
//!
//! for n in 0.. {
//!     let sim = Sim::new(n);
//!     serve(sim.process(), "a")?;
//!     sim.fault_at(n, Fault::PowerCut);
//!     let done = serve(sim.process(), "b").is_ok();
//!     sim.clear_faults();
//!     let text = serve(sim.process(), "c")?;
//!     assert!(text == b"abc" || (text == b"ac" && !done));
//!     if sim.take_faults().is_empty() {
//!         break;
//!     }
//! }
//! # Ok::<(), cairnlog::Error>(())
//! ```

/// What only cairnlog's own simulations use. It may change in any release.
#[doc(hidden)]
pub fn tiny_shared_size(options: crate::Options, bytes: u64) -> crate::Options {
    use cairnlog_journal::internal::OptionsExt;
    crate::Options { journal: options.journal.clone().tiny_shared_size(bytes), ..options }
}

pub use cairnlog_disk::sim::{Config, Effect, Fault, Keep, Op, OpKind, Rule, Sim, Unsynced};
pub use cairnlog_disk::{Entry as DirEntry, FileKind};
