//! All the threads of a process: one timer, and a set of lanes for each device in use.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use super::device::Device;
use super::pool::Pool;
use super::timer::Timer;
use crate::internal::{PerProcess, lock};

pub(super) struct Runtime {
    pub(super) timer: Timer,
    /// Stretches, since a lookup on a network file system that is gone never returns.
    pub(super) lookups: Pool,
    /// For work that has no directory.
    pub(super) common: Device,
    /// By number. One that is idle has no threads, so none is ever freed.
    devices: Mutex<BTreeMap<u64, &'static Device>>,
}

impl Runtime {
    pub(super) fn current() -> &'static Self {
        static RUNTIME: PerProcess<Runtime> = PerProcess::new();
        RUNTIME.get(|| Self {
            timer: Timer::default(),
            lookups: Pool::stretching("cairnlog-lookup", 256),
            common: Device::new(),
            devices: Mutex::default(),
        })
    }

    fn devices(&self) -> MutexGuard<'_, BTreeMap<u64, &'static Device>> {
        lock(&self.devices)
    }

    pub(super) fn device(&self, number: u64) -> &'static Device {
        self.devices().entry(number).or_insert_with(|| Box::leak(Box::new(Device::new())))
    }

    pub(super) fn pools(&'static self) -> impl Iterator<Item = &'static Pool> {
        let devices: Vec<_> = self.devices().values().copied().chain([&self.common]).collect();
        devices.into_iter().flat_map(Device::pools).chain([&self.lookups])
    }
}
