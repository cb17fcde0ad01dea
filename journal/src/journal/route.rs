//! Where a handle's batches go: to a writer of its own, or to the set of which it is a member.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use cairnlog_base::{Error, Result};

use super::Journal;
use super::writer::Writer;
use crate::commit::{Accepted, InLine, Lead};
use crate::log::Frozen;
use crate::read::{Contents, View};
use crate::ticket::Ticket;

pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A set, as the handles on one of its members need it.
pub(crate) trait Membership: Any + fmt::Debug + Send + Sync {
    fn shared(&self) -> &Journal;

    /// `is_installing` says that the caller is the one who has [excluded](Self::exclude) all others.
    fn submit<'a>(
        &'a self,
        batch: &'a Frozen,
        lead: Lead,
        is_installing: bool,
    ) -> Boxed<'a, Result<Accepted>>;

    /// Waits for the member's submits that are in line, and holds up its others until
    /// [`readmit`](Self::readmit).
    fn exclude(&self) -> Boxed<'_, Result<()>>;

    fn readmit(&self);

    /// Has the rises of the commit index and of holds saved soon.
    fn save_soon(self: Arc<Self>);

    /// Makes all durable, once the member has begun to close.
    fn finish(&self) -> Boxed<'_, Result<()>>;

    /// Does what [`Journal::erase_compacted`] says.
    fn erase(&self) -> Boxed<'_, Result<()>>;

    /// The member within a read-only set of its own.
    fn pinned_view(&self) -> Boxed<'_, Result<Journal>>;
}

/// A set, as the writer of its shared journal sees it. Each call is that of a committer's client.
pub(crate) trait Guest: Send + Sync {
    fn durable(&self, ticket: Ticket);

    fn announce(&self);

    /// Adds to the second copy's `fields` all members, or at least those that have changed. Says
    /// whether it was all.
    fn capture(&self, all: bool, fields: &mut Vec<u8>) -> bool;

    fn tick(self: Arc<Self>) -> bool;
}

#[derive(Clone, Debug)]
pub(super) enum Route {
    /// A lone journal that is read-only.
    Nowhere,
    Own(Arc<Writer>),
    Set(Arc<dyn Membership>),
}

/// What holds up all submits but an install's.
#[derive(Debug)]
pub(super) enum Right {
    Line(Arc<Writer>, InLine),
    Member(Arc<dyn Membership>),
}

impl Route {
    /// Raises the commit index or a hold. `raise` says whether it has, which is then saved soon.
    pub(super) fn advance(
        &self,
        view: &View,
        raise: impl FnOnce(&mut Contents) -> Result<bool>,
    ) -> Result<()> {
        let mut log = view.change();
        // Under the lock, so that the last batch of a close sees what was let through.
        view.status.check()?;
        let had_unsaved = log.has_unsaved();
        if raise(&mut log)? {
            drop(log);
            match self {
                Self::Own(writer) if !had_unsaved => writer.committer().request_tick(),
                Self::Set(member) if !had_unsaved => Arc::clone(member).save_soon(),
                _ => {}
            }
            view.status.log_changed.notify();
        }
        Ok(())
    }

    /// Stops the journal for good. A member's set goes on.
    pub(super) fn fail(&self, view: &View, cause: Error) {
        if let Self::Own(writer) = self {
            return writer.committer().fail(cause);
        }
        view.status.fail(cause);
        view.status.notify_all();
    }

    /// Makes all durable, once the journal has begun to close.
    pub(super) async fn finish(&self) -> Result<()> {
        match self {
            Self::Nowhere => Ok(()),
            Self::Own(writer) => writer.finish().await,
            Self::Set(member) => member.finish().await,
        }
    }
}
