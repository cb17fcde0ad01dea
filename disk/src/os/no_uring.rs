//! Takes the place of `uring.rs` with musl, for which tokio-uring does not build.

use std::io;

use super::ring::Request;

pub(super) fn may_linger() -> bool {
    false
}

/// There can be none.
pub(super) enum Server {}

impl Server {
    pub(super) fn launch() -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a build with musl does not have it"))
    }

    pub(super) fn send(&self, _: Request) -> Result<(), Request> {
        match *self {}
    }

    pub(super) fn is_busy(&self) -> bool {
        match *self {}
    }

    pub(super) fn nudge(&self) {
        match *self {}
    }
}
