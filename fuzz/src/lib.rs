//! The bodies of the fuzz targets. All run on the simulated disk, which makes a hang a panic.

mod archive;
mod edit;
mod heal;
mod journal;
mod sample;
mod set;
mod snapshot;

use std::alloc::System;

pub use archive::archive;
use cap::Cap;
pub use heal::heal;
pub use journal::{segment, watermark};
pub use set::set;
pub use snapshot::{manifest, receiver};

/// libFuzzer sees allocations only through a sanitizer, so the limit is set here.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 64 << 20);

/// Plays the history that `bytes` spell out.
pub fn crash_recovery(bytes: &[u8]) {
    // A history keeps many copies of its disk.
    ALLOCATOR.set_limit(1 << 30).unwrap();
    cairnlog_histories::run_bytes(bytes);
}
