//! Telling the application what happens to a store.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use event_listener::EventListener;
use futures_core::Stream;

use crate::findings::Number;
use crate::parts::Parts;
use crate::{Damage, SnapshotEvent, Store};

/// Something that happened to a store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Something happened to its snapshots.
    Snapshot(SnapshotEvent),
    /// The scrub found damage in a sealed segment.
    JournalDamaged(Damage),
}

/// A [`Stream`] of events, which starts with the present state and ends when the store is closed.
/// A slow listener blocks nothing, and is told that it [lagged](SnapshotEvent::Lagged).
#[derive(Debug)]
pub struct Listener {
    parts: Arc<Parts>,
    snapshots: cairnlog_snapshot::Listener,
    /// The last of the journal's damage that it has told.
    told: Number,
    changed: Option<EventListener>,
}

impl Store {
    /// Starts listening: first to the present state, then to each change.
    pub fn listen(&self) -> Listener {
        let snapshots = self.parts.snapshots.listen();
        Listener {
            parts: Arc::clone(&self.parts),
            snapshots,
            told: Number::default(),
            changed: None,
        }
    }
}

impl Listener {
    /// The next event, if there is one already.
    pub fn try_recv(&mut self) -> Option<Event> {
        self.next_damage().or_else(|| self.snapshots.try_recv().map(Event::Snapshot))
    }

    /// The next event, or none once the store is closed. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Option<Event> {
        futures_lite::StreamExt::next(self).await
    }

    /// The blocking twin of [`recv`](Self::recv).
    pub fn recv_blocking(&mut self) -> Option<Event> {
        self.parts.disk().clone().block_on(self.recv())
    }

    fn next_damage(&mut self) -> Option<Event> {
        let findings = self.parts.findings();
        let (number, damage) = findings.after(self.told)?;
        self.told = number;
        Some(Event::JournalDamaged(damage.clone()))
    }
}

impl Stream for Listener {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        loop {
            let mut changed =
                self.changed.take().unwrap_or_else(|| self.parts.life.changed.listen());
            if let Some(event) = self.next_damage() {
                return Poll::Ready(Some(event));
            }
            if Pin::new(&mut changed).poll(cx).is_pending() {
                self.changed = Some(changed);
                let event = ready!(Pin::new(&mut self.snapshots).poll_next(cx));
                return Poll::Ready(event.map(Event::Snapshot));
            }
        }
    }
}
