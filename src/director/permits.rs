//! How many directors may be taking a snapshot at once.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cairnlog_disk::internal::lock;
use event_listener::Event;
use futures_lite::future;

use crate::Disk;

/// A permit that can lapse does so after this long without a sign of work.
const LAPSE: Duration = Duration::from_secs(3);
/// How often a director looks for such a sign, and a waiting one for a lapse.
pub(super) const LOOK_EVERY: Duration = Duration::from_secs(1);

/// When its holder last showed a sign of work.
type Sign = Mutex<Duration>;

#[derive(Debug)]
pub(crate) struct Permits {
    limit: usize,
    /// Whether a director that seems stuck stops counting.
    lapsing: bool,
    held: Mutex<Vec<Arc<Sign>>>,
    /// Wakes every waiter, since any one of them may never be polled again.
    freed: Event,
}

#[derive(Debug)]
pub(super) struct Permit {
    permits: Arc<Permits>,
    sign: Arc<Sign>,
}

impl Permits {
    pub(crate) fn strict(limit: usize) -> Arc<Self> {
        Self::new(limit, false)
    }

    pub(crate) fn lapsing(limit: usize) -> Arc<Self> {
        Self::new(limit, true)
    }

    fn new(limit: usize, lapsing: bool) -> Arc<Self> {
        Arc::new(Self { limit, lapsing, held: Mutex::default(), freed: Event::new() })
    }

    pub(super) async fn acquire(self: &Arc<Self>, disk: &Disk) -> Permit {
        loop {
            let freed = self.freed.listen();
            if let Some(permit) = self.try_acquire(disk.now()) {
                return permit;
            } else if self.lapsing {
                future::or(freed, disk.delay(LOOK_EVERY)).await;
            } else {
                freed.await;
            }
        }
    }

    fn try_acquire(self: &Arc<Self>, now: Duration) -> Option<Permit> {
        let mut held = lock(&self.held);
        let counts = |sign: &&Arc<Sign>| !self.lapsing || now < *lock(sign) + LAPSE;
        (held.iter().filter(counts).count() < self.limit).then(|| {
            let sign = Arc::new(Mutex::new(now));
            held.push(Arc::clone(&sign));
            Permit { permits: Arc::clone(self), sign }
        })
    }
}

impl Permit {
    /// What renews it, if it can lapse.
    pub(super) fn renewal(&self) -> Option<Renewal> {
        self.permits.lapsing.then(|| Renewal(Arc::downgrade(&self.sign)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&self.permits.held).retain(|sign| !Arc::ptr_eq(sign, &self.sign));
        self.permits.freed.notify(usize::MAX);
    }
}

#[derive(Debug)]
pub(super) struct Renewal(Weak<Sign>);

impl Renewal {
    pub(super) fn is_wanted(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub(super) fn renew(&self, now: Duration) {
        self.0.upgrade().into_iter().for_each(|sign| *lock(&sign) = now);
    }
}
