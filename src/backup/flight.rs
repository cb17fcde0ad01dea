//! Work on a few objects at once, whose results come in order.

use std::collections::VecDeque;

use cairnlog_disk::Task;

use super::PIECE;
use super::job::Job;
use crate::Result;

/// How many objects are on their way at once. With the size of a piece, this bounds the memory.
const IN_FLIGHT: usize = 6;

#[derive(Debug)]
pub(super) struct Flight<T>(VecDeque<Task<Result<T>>>);

impl<T: Send + 'static> Flight<T> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= IN_FLIGHT
    }

    pub(super) fn start(
        &mut self,
        job: &Job,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) {
        self.0.push_back(job.disk.spawn_task(work));
    }

    /// Starts as much of `work` as there is room for, and gives the oldest result.
    pub(super) async fn next<F: Future<Output = Result<T>> + Send + 'static>(
        &mut self,
        job: &Job,
        work: &mut impl Iterator<Item = F>,
    ) -> Option<Result<T>> {
        work.take(IN_FLIGHT - self.0.len()).for_each(|work| self.start(job, work));
        self.oldest().await
    }

    pub(super) async fn oldest(&mut self) -> Option<Result<T>> {
        Some(self.0.pop_front()?.await)
    }
}

/// Does the work for each store. Those of more than a piece's bytes have the job to themselves,
/// since each then has a flight of its own.
pub(super) async fn for_each_store<T: Send + 'static>(
    job: &Job,
    work: impl Iterator<Item = (u64, impl Future<Output = Result<T>> + Send + 'static)>,
) -> Result<Vec<T>> {
    let (mut flight, mut outcomes) = (Flight::new(), Vec::new());
    for (bytes, work) in work {
        let is_large = bytes > PIECE as u64;
        while (is_large || flight.is_full())
            && let Some(outcome) = flight.oldest().await
        {
            outcomes.push(outcome);
        }
        if outcomes.iter().rev().take(IN_FLIGHT + 1).any(Result::is_err) {
            break;
        } else if is_large {
            outcomes.push(work.await);
        } else {
            flight.start(job, work);
        }
    }
    // Also after an error, so that nothing is at work when the caller tidies up.
    while let Some(outcome) = flight.oldest().await {
        outcomes.push(outcome);
    }
    outcomes.into_iter().collect()
}
