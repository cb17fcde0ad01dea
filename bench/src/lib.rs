//! Benchmarks of cairnlog beside other durable logs and the bare device.
//!
//! The `compare` command gives each contender a process of its own, in which it takes [`turns`] at a
//! [`Workload`], or runs one [`Trial`] where that needs a new process. The criterion benchmarks run
//! the same code in theirs. `docs/performance.md` has the method and the figures.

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
pub mod steady;
pub mod trial;
pub mod turns;
pub mod workload;
pub mod writes;

pub use trial::Trial;
pub use workload::Workload;

/// Bytes in a mebibyte, for figures.
pub const MIB: f64 = (1 << 20) as f64;
