//! A lock that is handed on strictly in the order of arrival.
//!
//! The common async mutexes become fair only by the wall clock, which no simulation can replay.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Mutex;
use std::task::{Poll, Waker};

use crate::shared::lock;

/// Those in line, by their numbers. The lowest has the turn.
#[derive(Debug, Default)]
pub(crate) struct Turnstile(Mutex<BTreeMap<u64, Option<Waker>>>);

/// A place in line, given up when this is dropped.
#[derive(Debug)]
pub(super) struct Turn<'a> {
    turnstile: &'a Turnstile,
    number: u64,
}

impl Turnstile {
    pub(super) async fn lock(&self) -> Turn<'_> {
        let number = {
            let mut line = lock(&self.0);
            let number = line.last_key_value().map_or(0, |(last, _)| last + 1);
            line.insert(number, None);
            number
        };
        let turn = Turn { turnstile: self, number };
        poll_fn(|cx| {
            let mut line = lock(&self.0);
            if line.first_key_value().is_some_and(|(&first, _)| first == number) {
                return Poll::Ready(());
            }
            line.insert(number, Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut line = lock(&self.turnstile.0);
        let own = line.remove(&self.number);
        let next = line.values_mut().next().and_then(Option::take);
        drop((line, own));
        next.into_iter().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Context;

    use super::*;

    #[test]
    fn newcomer_does_not_pass_a_waiter_that_is_slow_to_wake() {
        let (turnstile, cx) = (Turnstile::default(), &mut Context::from_waker(Waker::noop()));
        let [mut first, mut gone, mut slow, mut newcomer] =
            [(); 4].map(|()| Box::pin(turnstile.lock()));
        let turn = first.as_mut().poll(cx);
        assert!(gone.as_mut().poll(cx).is_pending() && slow.as_mut().poll(cx).is_pending());
        drop((turn, gone));
        assert!(newcomer.as_mut().poll(cx).is_pending());
        assert!(slow.as_mut().poll(cx).is_ready());
        assert!(newcomer.as_mut().poll(cx).is_ready());
    }
}
