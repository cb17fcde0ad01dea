//! From a submitted batch to a durable one.
//!
//! `submit` waits for room. `accept` has `resolve` turn the batch into operations, and gives them
//! their place in a frame. `pipeline` says what to write or sync next, and `commit` does it and
//! tells the `waiters`, whom it may wait for as `company`. Beside that path, `keeper` provides
//! and retires files as `space` decides, and `marker` keeps the watermark moving.

mod accept;
mod close;
mod commit;
mod company;
mod exclusive;
mod keeper;
mod lazy;
pub(crate) mod marker;
mod pipeline;
mod preallocate;
mod resolve;
mod roll;
pub(crate) mod space;
mod spare;
mod submit;
mod turnstile;
mod waiters;

pub(crate) use commit::Lead;
pub use exclusive::Exclusive;
pub(crate) use exclusive::decode_intent;
pub(crate) use roll::Roll;
pub(crate) use spare::Spare;
pub(crate) use turnstile::Turnstile;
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
    /// How many submits are waiting their turn.
    waiting: usize,
    /// How much of the active segment is allocated and may be used.
    pub(crate) capacity: u64,
    /// False while the active segment may hold frames that recovery cut. It then takes no more.
    pub(crate) resumable: bool,
    /// The end of the log, as of the active segment's footer.
    pub(crate) footer_at: Option<Place>,
    /// The first record that a store's snapshots do not cover.
    pub(crate) compaction_limit: Option<u64>,
}
