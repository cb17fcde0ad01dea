//! Several logs of one kind in one process, with the writers dealt out among them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::{Appending, Log, Plan};
use crate::records::{Records, Tally};

pub(super) struct Several(Vec<Arc<dyn Log>>);

impl Several {
    pub(super) fn open(name: &str, dir: &Path, plan: Plan) -> Result<Self> {
        let (writers, prefill) = (plan.writers / plan.logs, plan.prefill / plan.logs as u64);
        let each = Plan { logs: 1, writers, prefill, ..plan };
        let logs = (0..plan.logs).map(|log| super::open(name, &dir.join(log.to_string()), each));
        Ok(Self(logs.collect::<Result<_>>()?))
    }
}

impl Log for Several {
    fn append(&self, writer: usize, records: Records) -> Result<()> {
        self.0[writer % self.0.len()].append(writer / self.0.len(), records)
    }

    fn is_async(&self) -> bool {
        self.0[0].is_async()
    }

    fn append_async(self: Arc<Self>, writer: usize, records: Records) -> Appending {
        Arc::clone(&self.0[writer % self.0.len()]).append_async(writer / self.0.len(), records)
    }

    fn stream(&self, _: Records, _: u64) -> Result<()> {
        bail!("a stream goes to one log")
    }

    fn scan(&self, tally: Tally) -> Result<Tally> {
        self.0.iter().try_fold(tally, |tally, log| log.scan(tally))
    }

    fn get_each(&self, _: &[u64], _: Tally) -> Result<Tally> {
        bail!("a number names a record of one log")
    }

    fn compact(&self) -> Result<()> {
        self.0.iter().try_for_each(|log| log.compact())
    }

    fn close(&self) -> Result<()> {
        self.0.iter().try_for_each(|log| log.close())
    }
}
