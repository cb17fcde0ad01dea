//! Every record that any store was given, as a tree: a log is a path from its root.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Index;

use cairnlog::{Bytes, Entry, Record};

/// A record, and with it the whole history that leads up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tip(usize);

/// The application's state: a hash of every record that it has applied, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct State(pub(super) u64);

impl State {
    pub(super) fn apply(self, index: u64, term: u64, data: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.0, index, term, data).hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Clone, Default)]
pub(super) struct Link {
    parent: Tip,
    pub(super) index: u64,
    pub(super) term: u64,
    pub(super) position: Option<u64>,
    /// The highest position up to here.
    pub(super) reach: Option<u64>,
    pub(super) data: Bytes,
    /// What replaying the whole history up to here gives.
    pub(super) state: State,
}

impl Link {
    pub(super) fn entry(&self) -> Entry<'_> {
        self.position.into_iter().fold(Entry::new(&self.data).term(self.term), Entry::position)
    }

    pub(super) fn is(&self, record: &Record) -> bool {
        (self.index, self.term, self.position, &self.data)
            == (record.index(), record.term(), record.position(), record.data())
    }
}

#[derive(Clone)]
pub(super) struct Ledger {
    links: Vec<Link>,
    /// What the cluster has committed. A store may lack it, but never commits against it.
    pub(super) decided: Tip,
}

impl Index<Tip> for Ledger {
    type Output = Link;

    fn index(&self, tip: Tip) -> &Link {
        &self.links[tip.0]
    }
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self { links: vec![Link { term: 1, ..Link::default() }], decided: Tip::default() }
    }

    /// Adds a record whose position, if any, rises by `rise`. As in Raft each branch has a term of
    /// its own, so an index and a term name a whole history.
    pub(super) fn extend(&mut self, parent: Tip, data: Bytes, rise: Option<u64>) -> Tip {
        let (before, newest) = (&self[parent], self.links.len() - 1);
        let term = self.links[newest].term + u64::from(parent.0 != newest || newest == 0);
        let position = rise.map(|rise| before.reach.unwrap_or(0) + rise);
        let (index, reach) = (before.index + 1, position.or(before.reach));
        let state = before.state.apply(index, term, &data);
        self.links.push(Link { parent, index, term, position, reach, data, state });
        Tip(newest + 1)
    }

    pub(super) fn find(&self, index: u64, term: u64) -> Tip {
        let found = self.links.iter().position(|link| (link.index, link.term) == (index, term));
        Tip(found.unwrap_or_else(|| panic!("there never was a record {index} in term {term}")))
    }

    /// The history of `tip`, backwards to the root.
    pub(super) fn back_from(&self, tip: Tip) -> impl Iterator<Item = Tip> {
        std::iter::successors(Some(tip), |&tip| (tip.0 > 0).then(|| self[tip].parent))
    }

    /// The history of `tip`, cut after `index`.
    pub(super) fn at(&self, tip: Tip, index: u64) -> Tip {
        self.back_from(tip).find(|&tip| self[tip].index <= index).unwrap_or_default()
    }

    pub(super) fn contains(&self, tip: Tip, part: Tip) -> bool {
        self.at(tip, self[part].index) == part
    }

    /// The longest history that both contain.
    pub(super) fn common(&self, mut a: Tip, mut b: Tip) -> Tip {
        while a != b {
            let later = if a.0 > b.0 { &mut a } else { &mut b };
            *later = self[*later].parent;
        }
        a
    }

    /// The records of `tip` after index `after`, in order.
    pub(super) fn between(&self, after: u64, tip: Tip) -> Vec<Tip> {
        let mut path: Vec<_> = self.back_from(tip).take_while(|&t| self[t].index > after).collect();
        path.reverse();
        path
    }

    /// Notes that `tip` is committed, unless that would contradict an earlier decision.
    pub(super) fn decide(&mut self, tip: Tip) -> bool {
        if self.contains(tip, self.decided) {
            self.decided = tip;
        }
        self.contains(self.decided, tip)
    }
}
