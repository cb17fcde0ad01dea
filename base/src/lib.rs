//! What cairnlog's journal and snapshots share.
//!
//! Applications use [`Error`], [`ErrorKind`], [`Damage`] and [`Progress`], which the other
//! crates re-export. The rest is internal to cairnlog and may change in any release.

mod damage;
mod error;
#[doc(hidden)]
pub mod lock;
#[doc(hidden)]
pub mod presence;
mod progress;
#[doc(hidden)]
pub mod rate;
#[doc(hidden)]
pub mod tagged;
#[doc(hidden)]
pub mod turn;

pub use damage::Damage;
#[doc(hidden)]
pub use error::IoContext;
pub use error::{Error, ErrorKind, Result};
pub use progress::Progress;

/// The version of every format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;
