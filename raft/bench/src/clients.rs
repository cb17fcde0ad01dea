//! Clients that each have one write under way at all times, driven by one thread.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::Result;
use crate::cluster::Cluster;

const WRITE_BYTES: usize = 256;

/// All that one cluster's turns came to.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) latencies: Vec<Duration>,
    /// The writes a second of each turn.
    pub(crate) rates: Vec<f64>,
    pub(crate) time: Duration,
    pub(crate) cpu: Duration,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

impl Tally {
    /// Writes while `go_on` says so, given the time and the count, and waits for the last writes.
    pub(crate) fn turn(
        &mut self,
        cluster: &Cluster,
        clients: usize,
        go_on: impl Fn(Duration, usize) -> bool,
    ) -> Result<()> {
        let (began, cpu, mut under_way, mut count) =
            (Instant::now(), cpu_time(), VecDeque::new(), 0);
        loop {
            while under_way.len() < clients && go_on(began.elapsed(), count) {
                let mut data = vec![0; WRITE_BYTES];
                fastrand::fill(&mut data);
                under_way.push_back(Instant::now());
                cluster.write(data)?;
                count += 1;
            }
            let Some(sent) = under_way.pop_front() else { break };
            cluster.await_commit()?;
            self.latencies.push(sent.elapsed());
        }
        let took = began.elapsed();
        self.rates.push(count as f64 / took.as_secs_f64());
        (self.time, self.cpu) = (self.time + took, self.cpu + (cpu_time() - cpu));
        Ok(())
    }
}
