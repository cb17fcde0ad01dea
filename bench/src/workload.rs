//! The workloads: their sizes, units and targets.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::records::SMALL;
use crate::writes::{Load, Style};

/// Something to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// One blocking writer, 256 B, each awaited.
    LoneWriter,
    /// The same from a tokio task.
    LoneAsync,
    /// 64 writers, 256 B, each awaited: tasks where the log allows it, or else threads.
    ManyWriters,
    /// The same with 64 threads for all.
    ManyThreads,
    /// One writer, 256 × 4 KiB, each batch awaited.
    BigBatches,
    /// One producer streaming 256 B records in batches.
    Pipelined,
    /// Reading 4 million records of 256 B in order, warm.
    Scan,
    /// Reading them at random, warm.
    PointReads,
    /// Opening that log after a clean close.
    Open,
    /// Resident memory after that open.
    Memory,
    /// Reading 1 million records in order, with none in the page cache.
    ColdScan,
    /// Opening that log after its process has ended without closing it.
    CrashOpen,
    /// 1,000 logs in one engine, each with its own writer of 256 B, each awaited.
    ManyLogs,
    /// One thread, with a record for each of those logs in every batch.
    ManyLogsBatched,
    /// Opening 1,000 logs that hold 10 million records.
    ManyLogsOpen,
    /// Resident memory after that open.
    ManyLogsMemory,
}

impl Workload {
    /// What it appends in one turn, with its number of records multiplied by `scale`. Nothing if it reads,
    /// or has many logs.
    pub fn load(self, scale: f64) -> Option<Load> {
        let (style, writers, batch, len, batches) = match self {
            Self::LoneWriter => (Style::Threads, 1, 1, SMALL, 500),
            Self::LoneAsync => (Style::Tasks, 1, 1, SMALL, 500),
            Self::ManyWriters => (Style::TasksIfAsync, 64, 1, SMALL, 250),
            Self::ManyThreads => (Style::Threads, 64, 1, SMALL, 150),
            Self::BigBatches => (Style::Threads, 1, 256, 4096, 64),
            Self::Pipelined => (Style::Stream, 1, 1024, SMALL, 512),
            _ => return None,
        };
        let batches = (f64::from(batches) * scale).ceil() as u64;
        Some(Load { style, logs: 1, writers, batch, len, batches })
    }

    /// How many turns each contender takes in a round.
    pub fn turns(self) -> u32 {
        match self {
            Self::LoneWriter | Self::LoneAsync => 20,
            Self::Pipelined => 4,
            Self::Scan => 1,
            _ => 8,
        }
    }

    /// What it appends in a whole round.
    pub fn round_load(self, scale: f64) -> Option<Load> {
        self.load(scale * f64::from(self.turns()))
    }

    /// Whether it has many logs in one engine.
    pub fn has_many_logs(self) -> bool {
        self >= Self::ManyLogs
    }

    /// What its figures count.
    pub fn unit(self) -> &'static str {
        match self {
            Self::BigBatches | Self::Pipelined | Self::Scan | Self::ColdScan => "MiB/s",
            Self::Open | Self::CrashOpen | Self::ManyLogsOpen => "s",
            Self::Memory | Self::ManyLogsMemory => "MiB",
            _ => "records/s",
        }
    }

    /// How many times better `figure` is than `other`.
    pub fn advantage(self, figure: f64, other: f64) -> f64 {
        if self.unit().ends_with("/s") { figure / other } else { other / figure }
    }

    /// The advantage that cairnlog aims for over the best peer.
    pub fn peer_target(self) -> Option<f64> {
        match self {
            Self::LoneWriter => Some(1.0),
            Self::LoneAsync | Self::ColdScan => Some(1.1),
            Self::ManyWriters => Some(2.5),
            Self::ManyThreads | Self::BigBatches => Some(1.5),
            Self::Scan | Self::CrashOpen => Some(3.0),
            Self::PointReads => Some(2.0),
            Self::Open => Some(10.0),
            _ => None,
        }
    }

    /// The share of the device's limit that cairnlog aims for.
    pub fn device_target(self) -> Option<f64> {
        match self {
            Self::LoneWriter => Some(0.95),
            Self::BigBatches => Some(0.8),
            Self::Pipelined => Some(0.9),
            _ => None,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}
