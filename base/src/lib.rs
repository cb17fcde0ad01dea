//! What cairnlog's journal and snapshots share.
//!
//! Applications use [`Error`], [`ErrorKind`], [`Damage`] and [`Progress`], which the other
//! crates re-export. The rest is internal to cairnlog and may change in any release.

mod damage;
mod error;
mod lock_file;
mod presence;
mod progress;
mod rate;
mod signal;
mod tagged;
mod turn;

pub use damage::Damage;
pub use error::{Error, ErrorKind, Result};
pub use progress::Progress;

/// What cairnlog's other crates use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use cairnlog_disk::internal::lock;

    pub use crate::damage::DamageExt;
    pub use crate::error::{ErrorExt, IoContext, panic_error};
    pub use crate::lock_file::{LockFile, PINS};
    pub use crate::presence::check_presence;
    pub use crate::progress::ProgressExt;
    pub use crate::rate::RateLimit;
    pub use crate::signal::Signal;
    pub use crate::turn::{Turn, Turns};

    pub mod tagged {
        pub use crate::tagged::*;
    }
}

/// The version of every format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;
