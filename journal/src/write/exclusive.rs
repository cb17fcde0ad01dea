//! Lets a store make a batch and a change of its own one crash-atomic step.
//!
//! The store announces the batch, which makes it durable as an intent without carrying it out;
//! makes its own change; and then fulfils the intent. After a crash it finds the intent, and
//! fulfils or cancels it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use cairnlog_base::tagged::{self, Invalid, REQUIRED};
use cairnlog_base::{Error, ErrorKind, Result};

use super::resolve::{Lookups, Unresolved, resolve};
use super::submit::InLine;
use crate::batch::{Frozen, Request};
use crate::format::op::Op;
use crate::format::record;
use crate::shared::{Core, Shared};
use crate::{Batch, Journal};

const NOTE: u16 = REQUIRED | 0x301;
const RECORDS: u16 = REQUIRED | 0x302;

/// While this lives, all other submits wait, and so does any rise of the commit index.
#[derive(Debug)]
pub struct Exclusive<'a> {
    shared: &'a Arc<Shared>,
    place: InLine<'a>,
}

impl Journal {
    /// Waits for the submits that are in line already. Only a task of the library's may call this,
    /// since all others then depend on its being polled.
    #[doc(hidden)]
    pub async fn exclusive(&self) -> Result<Exclusive<'_>> {
        let shared = &self.shared;
        let place = InLine::join(shared, &mut shared.core());
        let turn = poll_fn(|cx| {
            let core = &mut *shared.core();
            shared.check_writable(core)?;
            if !place.answer(core, cx.waker()) {
                return Poll::Pending;
            }
            place.reserve(core);
            core.writer.lazy.defer(&core.log);
            Poll::Ready(Result::<_>::Ok(()))
        });
        turn.await.map(|()| Exclusive { shared, place })
    }

    /// The note of an intent that is neither fulfilled nor cancelled.
    #[doc(hidden)]
    pub fn intent(&self) -> Result<Option<Bytes>> {
        let intent = self.shared.core().log.state.named.intent.clone();
        (!intent.is_empty()).then(|| decode_intent(&intent).map(|(note, _)| note)).transpose()
    }
}

impl Exclusive<'_> {
    /// Checks `batch` and makes it durable as an intent, with the store's `note`.
    pub async fn announce(&self, note: &[u8], batch: Batch) -> Result<()> {
        let batch = batch.freeze(self.shared.options.max_batch_bytes)?;
        let mut lookups = Lookups { rewinds: self.shared.core().log.rewinds, found: Vec::new() };
        let ops = loop {
            let resolved = {
                let core = self.shared.core();
                resolve(&batch, &core.log, &lookups, core.writer.compaction_limit)
            };
            match resolved {
                Ok(resolved) => break resolved.ops,
                Err(Unresolved::Refused(error)) => return Err(error),
                Err(Unresolved::NeedsLookup(index)) => {
                    lookups.found.push(self.shared.look_up(index).await?);
                }
            }
        };
        let mut intent = Vec::new();
        tagged::put(&mut intent, NOTE, &[], note);
        for (op, records) in ops {
            if !records.is_empty() {
                tagged::put(&mut intent, RECORDS, &[], &records);
            }
            op.encode(&mut intent);
        }
        self.write(Vec::new(), intent.into()).await
    }

    /// Carries out the announced batch, durably.
    pub async fn fulfil(&self) -> Result<()> {
        let intent = self.shared.core().log.state.named.intent.clone();
        self.write(decode_intent(&intent)?.1, Bytes::new()).await
    }

    /// Drops the announced batch, durably.
    pub async fn cancel(&self) -> Result<()> {
        self.write(Vec::new(), Bytes::new()).await
    }

    async fn write(&self, mut requests: Vec<Request>, intent: Bytes) -> Result<()> {
        requests.push(Request::Resolved(Op::Intent { intent }, Bytes::new()));
        let batch = Frozen { requests, ..Frozen::default() };
        // A close waits for this value, so a step that has begun can end.
        let allowed = |_: &Core| Ok(());
        self.place.submit(&batch, allowed).await?.durable().await
    }
}

impl Drop for Exclusive<'_> {
    fn drop(&mut self) {
        let mut core = self.shared.core();
        let Core { writer, log, .. } = &mut *core;
        let deferred = writer.lazy.resume(log);
        drop(core);
        self.shared.progressed.notify(usize::MAX);
        if let Some(through) = deferred {
            // It was valid when it was asked for, and may be lost like any lazy change.
            _ = self.shared.advance_commit(through);
        }
    }
}

/// The store's note, and the batch.
pub(crate) fn decode_intent(intent: &Bytes) -> Result<(Bytes, Vec<Request>)> {
    let parse = || {
        let (mut note, mut records, mut requests) = (Bytes::new(), Bytes::new(), Vec::new());
        for field in tagged::fields(intent) {
            let field = field?;
            match field.tag {
                NOTE => note = intent.slice_ref(field.body),
                RECORDS => records = intent.slice_ref(field.body),
                _ => {
                    let Some(op) = Op::decode(field)? else { continue };
                    let records = std::mem::take(&mut records);
                    let count = op.appended().map_or(0, |r| r.end.saturating_sub(r.start));
                    let found =
                        record::slots(&records).fold((0, 0), |(n, _), s| (n + 1, s.data.end));
                    if found != (count, records.len()) {
                        return Err(Invalid::Malformed);
                    }
                    requests.push(Request::Resolved(op, records));
                }
            }
        }
        Ok((note, requests))
    };
    parse().map_err(|invalid| {
        let message = format!("cannot read the journal's unfinished install: {invalid}");
        Error::new(ErrorKind::Unsupported, message)
    })
}
