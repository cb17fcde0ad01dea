//! One log in memory: its state, its terms, whether a batch is valid, and where each record lies.
//!
//! It knows no files and no threads. Each segment's share of the log carries a value `F` of the
//! caller's, by which the caller finds that segment's file.
//!
//! A [`Log`] is what the frames say, and recovery builds one from them. An [`OpenLog`] adds what a
//! running journal needs: the tail, what is durable, and who is reading.

mod addresses;
mod base;
mod batch;
mod entry;
mod index;
mod locate;
mod marks;
mod open;
mod record_writer;
mod resolve;
mod state;
mod tail;
pub(crate) mod terms;
mod timeline;
mod unsaved;
mod value_history;
mod watch;

pub(crate) use addresses::{Addresses, SharedAt};
pub use base::Base;
pub use batch::Batch;
pub(crate) use batch::{Frozen, Request, check_size};
pub use entry::Entry;
pub(crate) use index::{Log, Part};
pub use locate::Visibility;
pub(crate) use locate::{Home, InFile, InShared, Location, READ_AHEAD, Whereabouts};
pub(crate) use marks::{Marks, Span};
pub(crate) use open::OpenLog;
pub use record_writer::RecordWriter;
pub(crate) use resolve::{Lookups, Resolved, resolve};
pub(crate) use state::{HoldState, Identity, STATELESS, State};
pub(crate) use tail::Piece;
pub(crate) use terms::Terms;
pub(crate) use timeline::{Dates, Timeline};
pub use value_history::{ValueChange, ValueHistory};
pub(crate) use watch::Watch;
