//! Benchmarks of cairnlog beside other durable logs and the bare device.
//!
//! A [`Trial`] is one contender on one [`Workload`]. The `compare` command runs each in a process
//! of its own, and the criterion benchmarks run the same code in theirs. `docs/performance.md` has
//! the method and the figures.

pub mod chart;
pub mod compare;
pub mod device;
pub mod figures;
pub mod groups;
pub mod latency;
pub mod logs;
pub mod meter;
pub mod reads;
pub mod records;
pub mod report;
pub mod trial;
pub mod workload;
pub mod writes;

pub use trial::Trial;
pub use workload::Workload;

/// Bytes in a mebibyte, for figures.
pub const MIB: f64 = (1 << 20) as f64;
