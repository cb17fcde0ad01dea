//! Who a set's members are. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};

use super::member::Member;
use crate::format::set::{Catalogue, MemberId, is_member_name};
use crate::limits::{MAX_MEMBERS, MAX_NAME_BYTES};

#[derive(Debug)]
pub(super) struct Roster {
    by_id: BTreeMap<MemberId, Arc<Member>>,
    by_name: BTreeMap<Arc<str>, Arc<Member>>,
    next_id: MemberId,
    /// The newest that all members have taken in.
    pub(super) catalogue: Catalogue,
    /// About what the one that was found at the open takes.
    pub(super) catalogue_bytes: u64,
    /// The first shared record that is yet to be replayed. A writer stops counting once it is open.
    pub(super) replayed: u64,
}

impl Roster {
    pub(super) fn new(catalogue: Catalogue) -> Self {
        let (by_id, by_name, next_id) = (BTreeMap::new(), BTreeMap::new(), catalogue.next_id);
        Self { by_id, by_name, next_id, replayed: catalogue.cut, catalogue_bytes: 0, catalogue }
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn get(&self, id: MemberId) -> Option<&Arc<Member>> {
        self.by_id.get(&id)
    }

    pub(super) fn named(&self, name: &str) -> Option<Arc<Member>> {
        self.by_name.get(name).cloned()
    }

    /// In the order of their ids.
    pub(super) fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.by_id.values()
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.by_name.keys().map(|name| name.to_string()).collect()
    }

    pub(super) fn next_id(&self) -> MemberId {
        self.next_id
    }

    /// Keeps `id` and all below it from being given out.
    pub(super) fn spend(&mut self, id: MemberId) {
        self.next_id = self.next_id.max(id.next());
    }

    pub(super) fn check_room(&self) -> Result<()> {
        if self.len() < MAX_MEMBERS && self.next_id.next() < MemberId::MAX {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::TooLarge,
            format!("a set can have at most {MAX_MEMBERS} members"),
        ))
    }

    /// Adds a member, unless its name or its id is taken.
    pub(super) fn insert(&mut self, member: Arc<Member>) -> bool {
        let is_new =
            !self.by_name.contains_key(&member.name) && !self.by_id.contains_key(&member.id);
        if is_new {
            self.spend(member.id);
            self.by_name.insert(Arc::clone(&member.name), Arc::clone(&member));
            self.by_id.insert(member.id, member);
        }
        is_new
    }

    pub(super) fn remove(&mut self, id: MemberId) -> Option<Arc<Member>> {
        self.by_id.remove(&id).inspect(|member| _ = self.by_name.remove(&member.name))
    }
}

/// Fails unless `name` can be a member's.
pub(super) fn check_name(name: &str) -> Result<()> {
    let message = if name.len() > MAX_NAME_BYTES {
        format!("a member's name can have at most {MAX_NAME_BYTES} bytes, not {}", name.len())
    } else if !is_member_name(name) {
        format!(
            "{name:?} cannot be a member's name, which is not empty, \".\" or \"..\" and has no slash or control character"
        )
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::InvalidInput, message))
}
