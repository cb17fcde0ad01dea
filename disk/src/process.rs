//! State that a process keeps once, and that a forked child must not take over.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

/// How many forks lie between the first process that used the library and this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Forks(u32);

static FORKS: AtomicU32 = AtomicU32::new(0);

impl Forks {
    #[allow(unsafe_code)]
    pub(crate) fn now() -> Self {
        static COUNTING: Once = Once::new();
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler lives for ever, and an atomic addition is safe in a forked child.
        COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        Self(FORKS.load(Relaxed))
    }
}

/// A static that a forked child makes afresh. The parent's value counts on threads that the child
/// lacks, and they may have held its locks.
#[derive(Debug)]
pub struct PerProcess<T>(OnceLock<Box<Generation<T>>>);

#[derive(Debug)]
struct Generation<T> {
    forks: Forks,
    value: T,
    child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    /// One without a value yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static")]
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// This process's value, which `make` gives on first use.
    pub fn get(&self, make: fn() -> T) -> &T {
        let forks = Forks::now();
        let new = || Box::new(Generation { forks, value: make(), child: Self::new() });
        let found = self.0.get_or_init(new);
        if found.forks == forks { &found.value } else { found.child.get(make) }
    }
}
