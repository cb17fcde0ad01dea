//! Reading records. Nothing here knows the writer or takes its lock.
//!
//! The `view` says where a record lies. `fetch` does the I/O on that location alone, and a `window`
//! walks on from there with neither a lock nor I/O. A `cursor` strings windows together.
//! A set's member finds its newest records in the `shared` journal. A read-only journal is kept up to
//! date by `secondary`.

mod age;
mod cursor;
mod fetch;
mod point;
mod record;
mod secondary;
mod seek;
mod shared;
mod suspects;
mod values;
mod view;
mod window;

pub use age::Expiry;
pub(crate) use age::{find_expiry, find_size, find_time};
pub(crate) use cursor::{Cursor, Next, Page};
pub(crate) use point::{get, stamp_of, term};
pub use record::{Record, RecordRef};
pub(crate) use secondary::{catch_up, refreshing};
pub(crate) use seek::find_position;
pub(crate) use values::{value_history, values_at};
pub(crate) use view::{Contents, Host, View};
