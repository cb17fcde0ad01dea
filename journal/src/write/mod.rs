//! From a submitted batch to a durable one.
//!
//! `submit` waits in `line` for room. `accept` has `resolve` turn the batch into operations, and
//! gives them their place in a frame. `pipeline` says what to write or sync next, and `commit` does
//! it and tells the `waiters`, whom it may wait for as `company`. Beside that path, `keeper`
//! provides and retires files as `space` decides, `marker` keeps the watermark moving, and
//! `presence` sees that the files are still there. What cannot go on ends in `failure`.

mod accept;
mod close;
mod commit;
mod company;
mod exclusive;
mod failure;
mod keeper;
mod lazy;
mod line;
pub(crate) mod marker;
mod pipeline;
mod preallocate;
mod presence;
mod resolve;
mod roll;
mod rolling;
pub(crate) mod space;
mod spare;
mod submit;
mod waiters;

pub(crate) use commit::Lead;
pub use exclusive::Exclusive;
pub(crate) use exclusive::decode_intent;
pub use failure::panic_error;
pub(crate) use roll::Roll;
pub(crate) use spare::Spare;
pub use waiters::Accepted;

use crate::format::Place;

/// Counts accepted batches. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Debug, Default)]
pub(crate) struct Writer {
    pub(crate) pipeline: pipeline::Pipeline,
    pub(crate) space: space::Space,
    pub(crate) marker: marker::Marker,
    company: company::Company,
    lazy: lazy::Lazy,
    waiters: waiters::Waiters,
    /// The last batch accepted.
    pub(crate) accepted: Ticket,
    line: line::Line,
    rolls: rolling::Rolls,
    pub(crate) presence: presence::Presence,
    /// Whether library code has panicked, so that the count of writes in flight may be wrong.
    panicked: bool,
    /// How much of the active segment is allocated and may be used.
    pub(crate) capacity: u64,
    /// False while the active segment may hold frames that recovery cut. It then takes no more.
    pub(crate) resumable: bool,
    /// The end of the log, as of the active segment's footer.
    pub(crate) footer_at: Option<Place>,
    /// Whether a footer could not be written, which costs no record.
    pub(crate) lost_a_footer: bool,
    /// The first record that a store's snapshots do not cover.
    pub(crate) compaction_limit: Option<u64>,
}
