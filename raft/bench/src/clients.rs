//! Clients that each have one write under way at all times, to a random group. One thread drives
//! them all.

use std::time::{Duration, Instant};

use crate::Result;
use crate::cluster::Cluster;
use crate::turns::WRITE_BYTES;

/// Writes while `go_on` says so, given the count, waits for the last writes, and gives the latency
/// of each.
pub(crate) fn write(
    cluster: &Cluster,
    clients: usize,
    go_on: impl Fn(usize) -> bool,
) -> Result<Vec<Duration>> {
    let (began, mut latencies, mut count) = (Instant::now(), Vec::new(), 0);
    loop {
        if count == 0 || go_on(count) {
            let (idle, now) =
                (clients - (count - latencies.len()), began.elapsed().as_nanos() as u64);
            cluster.write((0..idle).map(|_| {
                let mut data = vec![0; WRITE_BYTES];
                fastrand::fill(&mut data);
                data[..8].copy_from_slice(&now.to_le_bytes());
                (fastrand::usize(..cluster.groups), data)
            }))?;
            count += idle;
        } else if latencies.len() == count {
            return Ok(latencies);
        }
        let (sent, now) = (cluster.await_commits()?, began.elapsed());
        latencies.extend(sent.into_iter().map(|at| now - Duration::from_nanos(at)));
    }
}
