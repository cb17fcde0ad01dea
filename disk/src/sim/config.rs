//! What kind of machine to simulate.

use std::sync::Arc;
use std::time::Duration;

use super::fs::BLOCK;

/// The fixed traits of a [`Sim`](super::Sim). Faults are added later, as [`Rule`](super::Rule)s.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(super) seed: u64,
    pub(super) choices: Arc<[u8]>,
    pub(super) alignment: Option<usize>,
    pub(super) sector: usize,
    pub(super) spoil: Option<usize>,
    pub(super) shuffle: bool,
    pub(super) preemption: f64,
    pub(super) latency: Duration,
    pub(super) lateness: Duration,
    pub(super) self_checks: bool,
    pub(super) patience: u64,
}

impl Config {
    /// The defaults, with every choice drawn from `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            choices: Arc::default(),
            alignment: Some(512),
            sector: 512,
            spoil: None,
            shuffle: true,
            preemption: 0.2,
            latency: Duration::from_micros(100),
            lateness: Duration::from_millis(20),
            self_checks: true,
            patience: 2_000_000,
        }
    }

    /// What direct writes must be multiples of (default 512). With `None` the file system
    /// refuses `O_DIRECT`.
    ///
    /// # Panics
    /// Unless it is 512, 1024, 2048 or 4096.
    pub fn alignment(self, bytes: Option<usize>) -> Self {
        Self { alignment: bytes.map(unit), ..self }
    }

    /// The bytes that a power cut keeps or loses together (default 512).
    ///
    /// # Panics
    /// Unless it is 512, 1024, 2048 or 4096.
    pub fn sector(self, bytes: usize) -> Self {
        Self { sector: unit(bytes), ..self }
    }

    /// Lets a power cut turn the aligned `bytes` around an unsynced sector into zeros or noise,
    /// including what was durable there. By default a sector ends up old or new.
    ///
    /// # Panics
    /// Unless it is 512, 1024, 2048 or 4096.
    pub fn spoil(self, bytes: Option<usize>) -> Self {
        Self { spoil: bytes.map(unit), ..self }
    }

    /// How often other work runs just before, and just after, an I/O call (default 0.2).
    pub fn preemption(self, rate: f64) -> Self {
        Self { preemption: rate, ..self }
    }

    /// No preemption, and queued work runs oldest first: for histories written by hand.
    pub fn in_order(self) -> Self {
        Self { shuffle: false, preemption: 0.0, ..self }
    }

    /// The most virtual time that one operation takes (default 100 µs).
    pub fn latency(self, most: Duration) -> Self {
        Self { latency: most, ..self }
    }
}

/// The settings that only cairnlog's own tests use.
pub trait ConfigExt {
    /// Takes choices from a fuzzer's `bytes`, and from the seed once they run out.
    fn choices(self, bytes: &[u8]) -> Self;

    /// The longest that a started write may outlast its killed process (default 20 ms).
    fn lateness(self, most: Duration) -> Self;

    /// Whether overlapping writes in flight, and changes to mapped bytes, panic (the default).
    fn self_checks(self, on: bool) -> Self;

    /// How many jobs and timers may run while a waiter is never woken before that counts as a
    /// hang (default two million).
    fn patience(self, steps: u64) -> Self;
}

impl ConfigExt for Config {
    fn choices(self, bytes: &[u8]) -> Self {
        Self { choices: bytes.into(), ..self }
    }

    fn lateness(self, most: Duration) -> Self {
        Self { lateness: most, ..self }
    }

    fn self_checks(self, on: bool) -> Self {
        Self { self_checks: on, ..self }
    }

    fn patience(self, steps: u64) -> Self {
        Self { patience: steps, ..self }
    }
}

fn unit(bytes: usize) -> usize {
    assert!(
        bytes.is_power_of_two() && (512..=BLOCK).contains(&bytes),
        "{bytes} is not 512, 1024, 2048 or 4096"
    );
    bytes
}
