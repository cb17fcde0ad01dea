//! Keeps followers supplied with the newest snapshot, over streams that the application makes.

mod follow;
mod lead;
mod retry;

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::RateLimit;
pub use lead::{Follower, FollowerStatus};

use crate::Snapshots;

/// How a [`Replicator`] paces itself. By default there is no rate limit, pauses run from 100 ms
/// to 10 s, and the timeout is a minute.
#[derive(Clone, Debug)]
pub struct ReplicatorOptions {
    rate: Option<NonZeroU64>,
    first_pause: Duration,
    longest_pause: Duration,
    timeout: Duration,
}

impl Default for ReplicatorOptions {
    fn default() -> Self {
        Self {
            rate: None,
            first_pause: Duration::from_millis(100),
            longest_pause: Duration::from_secs(10),
            timeout: Duration::from_secs(60),
        }
    }
}

impl ReplicatorOptions {
    /// The most bytes a second, for all followers together. 0 means no limit of its own: a store
    /// that is committing still keeps to the snapshot rate of its budget.
    #[must_use]
    pub fn rate_limit(self, bytes_per_second: u64) -> Self {
        Self { rate: NonZeroU64::new(bytes_per_second), ..self }
    }

    /// The pause after a failure. It doubles from `first` up to `longest`, with jitter, until the
    /// follower gets further.
    #[must_use]
    pub fn back_off(self, first: Duration, longest: Duration) -> Self {
        let first_pause = first.max(Duration::from_millis(1));
        Self { first_pause, longest_pause: longest.max(first_pause), ..self }
    }

    /// How long a connection or a transfer may stall before it is given up, and how long an
    /// interrupted transfer keeps its snapshot reserved. A follower that is busy says so every
    /// second.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

/// Brings each of any number of followers the newest snapshot. It opens no port and starts no
/// thread: the application connects, and runs one future for each follower.
///
/// ```no_run
/// # use std::{net::TcpStream, time::Duration};
/// # use cairnlog_snapshot::{Replicator, ReplicatorOptions, Snapshots};
/// # fn example(snapshots: &Snapshots) {
/// let replicator = Replicator::new(snapshots, ReplicatorOptions::default().rate_limit(50 << 20));
/// let follower = replicator.follower("b");
/// follower.run_blocking(|| {
///     let stream = TcpStream::connect("127.0.0.1:7000")?;
///     stream.set_read_timeout(Some(Duration::from_millis(100)))?;
///     stream.set_write_timeout(Some(Duration::from_millis(100)))?;
///     Ok((stream.try_clone()?, stream))
/// });
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Replicator {
    snapshots: Snapshots,
    options: ReplicatorOptions,
    limit: Option<Arc<Mutex<RateLimit>>>,
}

impl Replicator {
    /// A replicator of `snapshots`, with no followers yet.
    pub fn new(snapshots: &Snapshots, options: ReplicatorOptions) -> Self {
        let limit = options.rate.map(|rate| Arc::new(Mutex::new(RateLimit::new(rate))));
        Self { snapshots: snapshots.clone(), options, limit }
    }

    /// Adds a follower, which gets nothing until it is [run](Follower::run). The name is for logs.
    pub fn follower(&self, name: impl Into<String>) -> Follower {
        Follower::new(self.clone(), name.into())
    }
}
