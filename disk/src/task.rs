//! Futures over a driver's threads and timers. They run on any executor.

use std::future::Future;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::internal::lock;
use crate::{Disk, Lane};

/// The result of work on a library thread. Dropping it lets the work run on unobserved; a panic
/// in the work resurfaces in whoever awaits it.
#[derive(Debug)]
pub struct Task<T>(Option<async_task::Task<T>>);

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        Pin::new(self.0.as_mut().expect("taken only on drop")).poll(cx)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            task.detach();
        }
    }
}

/// Resolves once a time has passed.
#[derive(Debug)]
pub struct Delay(Arc<Mutex<Alarm>>);

#[derive(Debug, Default)]
struct Alarm {
    rung: bool,
    waker: Option<Waker>,
}

/// The timer's end of an alarm.
struct Bell(Weak<Mutex<Alarm>>);

impl Bell {
    fn take_waker(&self, rung: bool) -> Option<Waker> {
        let alarm = self.0.upgrade()?;
        let mut alarm = lock(&alarm);
        alarm.rung |= rung;
        alarm.waker.take()
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        // A task that sleeps holds its own waker, and would never be freed if its timer is dropped.
        drop(self.take_waker(false));
    }
}

impl Future for Delay {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut alarm = lock(&self.0);
        if alarm.rung {
            return Poll::Ready(());
        }
        alarm.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Disk {
    /// Starts a future that never blocks, on a thread of the library's or in the simulation.
    pub fn spawn_task<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        self.start(Lane::Task, future)
    }

    pub(crate) fn start<T: Send + 'static>(
        &self,
        lane: Lane,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let disk = self.clone();
        let schedule = move |runnable: async_task::Runnable| {
            disk.spawn(lane, Box::new(|| _ = runnable.run()));
        };
        #[cfg(feature = "sim")]
        let future = crate::sim::count_panics(future);
        let (runnable, task) =
            async_task::Builder::new().propagate_panic(true).spawn(|()| future, schedule);
        runnable.schedule();
        Task(Some(task))
    }

    /// A future that resolves `time` from now.
    pub fn delay(&self, time: Duration) -> Delay {
        let alarm = Arc::new(Mutex::new(Alarm::default()));
        let bell = Bell(Arc::downgrade(&alarm));
        let ring = move || {
            if let Some(waker) = bell.take_waker(true) {
                waker.wake();
            }
        };
        let waiter = Arc::downgrade(&alarm);
        self.spawn_after_for(time, Lane::Task, Box::new(ring), waiter);
        Delay(alarm)
    }

    /// Blocks the calling thread until `future` resolves. Not for use in a job.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        let mut output = None;
        self.wait(&mut |cx| future.as_mut().poll(cx).map(|value| output = Some(value)));
        output.expect("the driver waits until the future is ready")
    }
}
