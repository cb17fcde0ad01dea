//! The handles on a set's member, which the set makes and keeps track of.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use super::parts::Parts;
use super::route::Route;
use super::{Journal, Membership};
use crate::log::Visibility;
use crate::read::View;
use crate::recovery::OpenReport;

/// Does not keep the journal open.
#[derive(Clone, Debug, Default)]
pub(crate) struct WeakJournal(Weak<Parts>);

impl WeakJournal {
    pub(crate) fn upgrade(&self) -> Option<Journal> {
        Some(Journal {
            parts: self.0.upgrade()?,
            visibility: Visibility::default(),
            patient: false,
        })
    }
}

impl Journal {
    /// `set` is kept for as long as any handle on the member.
    pub(crate) fn of_member(
        view: Arc<View>,
        member: Arc<dyn Membership>,
        set: Arc<dyn Send + Sync>,
        absolute_dir: PathBuf,
        report: OpenReport,
    ) -> Self {
        let parts = Parts { view, route: Route::Set(member), absolute_dir, report, set: Some(set) };
        Self { parts: Arc::new(parts), visibility: Visibility::default(), patient: false }
    }

    /// Nothing, for a lone journal.
    pub(crate) fn membership(&self) -> Option<&Arc<dyn Membership>> {
        if let Route::Set(member) = &self.parts.route { Some(member) } else { None }
    }

    pub(crate) fn downgrade(&self) -> WeakJournal {
        WeakJournal(Arc::downgrade(&self.parts))
    }

    /// Starts closing it, which then goes on by itself.
    pub(crate) fn begin_close(&self) {
        self.parts.begin_close();
    }
}
