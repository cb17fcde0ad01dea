//! Tells whoever asks what happens to the snapshots, in order, without ever waiting for them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use event_listener::EventListener;
use futures_core::Stream;

use crate::catalog::Catalog;
use crate::shared::Shared;
use crate::{Damage, Result, SnapshotId, SnapshotInfo};

/// How many events a listener may fall behind.
const KEPT: usize = 256;

/// Something that happened to the snapshots.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// This snapshot is durable.
    Persisted(SnapshotId),
    /// This snapshot was deleted or quarantined.
    Removed(SnapshotId),
    /// A snapshot was found damaged.
    #[non_exhaustive]
    Damaged {
        /// Which.
        id: SnapshotId,
        /// Where.
        damage: Damage,
    },
    /// This snapshot has begun to arrive.
    ReceiveStarted(SnapshotId),
    /// A transfer has ended.
    #[non_exhaustive]
    ReceiveEnded {
        /// Of which snapshot.
        id: SnapshotId,
        /// Whether that snapshot, or a newer one, is now held; or else why not.
        outcome: Result<()>,
    },
    /// The listener fell behind and missed events. The present state follows, as for a new one.
    Lagged,
}

/// The latest events, shared by all listeners.
#[derive(Debug, Default)]
pub(crate) struct EventLog {
    events: VecDeque<Event>,
    /// How many came before those.
    forgotten: u64,
    receiving: Vec<SnapshotId>,
    last_received: Option<(SnapshotId, Result<()>)>,
}

impl EventLog {
    pub(crate) fn push(&mut self, event: Event) {
        match &event {
            Event::ReceiveStarted(id) => self.receiving.push(*id),
            Event::ReceiveEnded { id, outcome } => {
                if let Some(at) = self.receiving.iter().position(|started| started == id) {
                    self.receiving.remove(at);
                }
                self.last_received = Some((*id, outcome.clone()));
            }
            _ => {}
        }
        if self.events.len() == KEPT {
            self.events.pop_front();
            self.forgotten += 1;
        }
        self.events.push_back(event);
    }
}

/// The events that describe the present, and the number of the first event after them.
fn present(catalog: &Catalog) -> (VecDeque<Event>, u64) {
    let event_log = catalog.event_log();
    let describe = |SnapshotInfo { id, damage, .. }| match damage {
        None => Event::Persisted(id),
        Some(damage) => Event::Damaged { id, damage },
    };
    let mut events: VecDeque<_> = catalog.list().map(describe).collect();
    if let Some((id, outcome)) = event_log.last_received.clone() {
        events.extend([Event::ReceiveStarted(id), Event::ReceiveEnded { id, outcome }]);
    }
    events.extend(event_log.receiving.iter().copied().map(Event::ReceiveStarted));
    (events, event_log.forgotten + event_log.events.len() as u64)
}

/// A [`Stream`] of events, which ends when the snapshots are closed.
///
/// It starts with the present: each snapshot, the last transfer that ended, and those under way.
#[derive(Debug)]
pub struct Listener {
    shared: Arc<Shared>,
    replay: VecDeque<Event>,
    next: u64,
    waiting: Option<EventListener>,
}

impl Listener {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        let (replay, next) = present(&shared.catalog());
        Self { shared: shared.clone(), replay, next, waiting: None }
    }

    /// The next event, if there is one already.
    pub fn try_recv(&mut self) -> Option<Event> {
        if let Some(event) = self.replay.pop_front() {
            return Some(event);
        }
        let catalog = &self.shared.catalog();
        let Some(at) = self.next.checked_sub(catalog.event_log().forgotten) else {
            (self.replay, self.next) = present(catalog);
            return Some(Event::Lagged);
        };
        catalog.event_log().events.get(at as usize).cloned().inspect(|_| self.next += 1)
    }

    /// The next event, or none once the snapshots are closed. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Option<Event> {
        futures_lite::StreamExt::next(self).await
    }

    /// [`recv`](Self::recv), blocking.
    pub fn recv_blocking(&mut self) -> Option<Event> {
        self.shared.disk.clone().block_on(self.recv())
    }
}

impl Stream for Listener {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        loop {
            let ended = self.shared.gate.is_finished();
            match self.try_recv() {
                None if !ended => {}
                event => return Poll::Ready(event),
            }
            match &mut self.waiting {
                None => self.waiting = Some(self.shared.changed.listen()),
                Some(waiting) => {
                    ready!(Pin::new(waiting).poll(cx));
                    self.waiting = None;
                }
            }
        }
    }
}
