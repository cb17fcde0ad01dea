//! How the files of the archive hang together, which their names alone tell.
//!
//! An archiver writes numbered *parts*. A run of them without a failure or a restart is a *session*,
//! which goes on from the last cut that the archiver knows to be there, with higher numbers than
//! any before. So no name is ever written with two contents, whatever arrives late or runs twice:
//! sessions fork, and make a tree. A backup that an archiver has made names the part after which
//! its records go on.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Random. An even one stands for the root of a tree, and has no files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionId(pub(crate) u64);

impl SessionId {
    pub(crate) fn new(random: u64) -> Self {
        Self(random | 1)
    }

    pub(crate) fn of_a_root(random: u64) -> Self {
        Self(random & !1)
    }

    fn is_of_a_root(self) -> bool {
        self.0 & 1 == 0
    }
}

/// The place after a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Node {
    pub(crate) session: SessionId,
    pub(crate) part: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Session {
    /// What it goes on from.
    pub(crate) parent: Node,
    pub(crate) id: SessionId,
    /// Its first part.
    pub(crate) start: u64,
}

/// The name of a file, which holds the parts `first..=last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileName {
    pub(crate) session: Session,
    pub(crate) first: u64,
    pub(crate) last: u64,
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { session: Session { parent, id, start }, first, last } = self;
        write!(f, "{first}-{last}-{:016x}-{start}-{:016x}-{}", id.0, parent.session.0, parent.part)
    }
}

impl FileName {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [first, last, id, start, parent, part] = *Vec::from_iter(text.split('-')) else {
            return None;
        };
        let hex = |hex| u64::from_str_radix(hex, 16).ok().map(SessionId);
        let parent = Node { session: hex(parent)?, part: part.parse().ok()? };
        let session = Session { parent, id: hex(id)?, start: start.parse().ok()? };
        let name = Self { session, first: first.parse().ok()?, last: last.parse().ok()? };
        let is_ordered = parent.part < session.start
            && [session.start, name.first, name.last, u64::MAX / 2].is_sorted();
        (is_ordered && parent.session != session.id && name.to_string() == text).then_some(name)
    }
}

/// The parts `first..=last` of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub(crate) file: FileName,
    pub(crate) first: u64,
    pub(crate) last: u64,
}

/// The way to a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) stretches: Vec<Stretch>,
    /// The part at which it ends early, since that is in no file.
    pub(crate) missing: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Chain {
    /// Each session's files in order, without those that another contains.
    sessions: BTreeMap<SessionId, Vec<FileName>>,
    /// What a merge that was cut short has left.
    contained: Vec<FileName>,
}

impl Chain {
    pub(crate) fn of(files: impl IntoIterator<Item = FileName>) -> Self {
        let (mut files, mut chain) = (Vec::from_iter(files), Self::default());
        files.sort_by_key(|file| (file.session, file.first, u64::MAX - file.last));
        files.dedup();
        for file in files {
            let own = chain.sessions.entry(file.session.id).or_default();
            match own.last() {
                Some(before) if before.session != file.session => {}
                Some(before) if before.last >= file.last => chain.contained.push(file),
                _ => own.push(file),
            }
        }
        chain
    }

    fn ends(&self) -> impl Iterator<Item = Node> {
        let end = |(&session, files): (_, &Vec<FileName>)| {
            Some(Node { session, part: files.last()?.last })
        };
        self.sessions.iter().filter_map(end)
    }

    /// The highest part of all.
    pub(crate) fn last_part(&self) -> u64 {
        self.ends().map(|end| end.part).max().unwrap_or(0)
    }

    /// The ends of the sessions that no other goes on from, newest first.
    pub(crate) fn leaves(&self) -> Vec<Node> {
        let parents = BTreeSet::from_iter(self.sessions.values().map(|it| it[0].session.parent));
        let later = |end: Node| parents.range(end..=Node { part: u64::MAX, ..end });
        let mut leaves = Vec::from_iter(self.ends().filter(|&end| later(end).next().is_none()));
        leaves.sort_by_key(|leaf| u64::MAX - leaf.part);
        leaves
    }

    /// `to`, and then the node at which each session on the way to it was left.
    fn ancestry(&self, to: Node) -> impl Iterator<Item = Node> {
        let parent = |node: &Node| Some(self.sessions.get(&node.session)?[0].session.parent);
        // Parts only ever fall, so names that make a circle end it.
        std::iter::successors(Some(to), move |node| parent(node).filter(|it| it.part < node.part))
    }

    /// Whether `to` is `from`, or lies after it.
    pub(crate) fn leads(&self, from: Node, to: Node) -> bool {
        let mut way = self.ancestry(to).take_while(|node| node.part >= from.part);
        way.any(|node| node.session == from.session)
    }

    /// The last part of a session on the way to `to` that has no file at all.
    pub(crate) fn lost_before(&self, to: Node) -> Option<Node> {
        self.ancestry(to).last().filter(|it| !it.session.is_of_a_root())
    }

    /// The way to `to` from after the part `after`.
    pub(crate) fn route(&self, after: u64, to: Node) -> Route {
        let ends = Vec::from_iter(self.ancestry(to).take_while(|end| end.part > after));
        let (mut stretches, mut next) = (Vec::new(), after + 1);
        for end in ends.into_iter().rev() {
            let files = self.sessions.get(&end.session).map_or(&[][..], Vec::as_slice);
            next = next.max(files.first().map_or(end.part, |file| file.session.start));
            let mut files = files[files.partition_point(|file| file.last < next)..].iter();
            while next <= end.part {
                let Some(&file) = files.next().filter(|file| file.first <= next) else {
                    return Route { stretches, missing: Some(next) };
                };
                let last = file.last.min(end.part);
                stretches.push(Stretch { file, first: next, last });
                next = last + 1;
            }
        }
        Route { stretches, missing: None }
    }

    /// The files on the way to `to` that are there, from the last to the first.
    pub(crate) fn backwards(&self, to: Node) -> impl Iterator<Item = Stretch> {
        self.ancestry(to).flat_map(|end| {
            let files = self.sessions.get(&end.session).into_iter().flatten().rev();
            let stretch = move |&file: &FileName| Stretch {
                file,
                first: file.first,
                last: file.last.min(end.part),
            };
            files.filter(move |file| file.first <= end.part).map(stretch)
        })
    }

    /// The files that lie after none of the `kept` nodes, and those that are there twice.
    pub(crate) fn unneeded(&self, kept: impl IntoIterator<Item = Node>) -> Vec<FileName> {
        let mut needed_after = BTreeMap::<SessionId, u64>::new();
        for Node { session, part } in kept {
            needed_after.entry(session).and_modify(|it| *it = part.min(*it)).or_insert(part);
        }
        let mut sessions = Vec::from_iter(self.sessions.values());
        sessions.sort_by_key(|files| files[0].session.start);
        let mut unneeded = self.contained.clone();
        for files in sessions {
            let Session { parent, id, .. } = files[0].session;
            if needed_after.get(&parent.session).is_some_and(|&after| after <= parent.part) {
                needed_after.insert(id, parent.part);
            }
            let after = needed_after.get(&id).copied().unwrap_or(u64::MAX);
            unneeded.extend(files.iter().filter(|file| file.last <= after));
        }
        unneeded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(session: u64, part: u64) -> Node {
        Node { session: SessionId(session), part }
    }

    /// Session 1 has the parts 1 to 6, and session 3 goes on from its fifth with 20 to 23.
    fn forked() -> [FileName; 6] {
        let first = Session { parent: node(2, 0), id: SessionId(1), start: 1 };
        let fork = Session { parent: node(1, 5), id: SessionId(3), start: 20 };
        [(first, 1, 4), (first, 3, 3), (first, 5, 5), (first, 6, 6), (fork, 20, 20), (fork, 21, 23)]
            .map(|(session, first, last)| FileName { session, first, last })
    }

    fn parts(stretches: impl IntoIterator<Item = Stretch>) -> Vec<(u64, u64)> {
        stretches.into_iter().map(|it| (it.first, it.last)).collect()
    }

    #[test]
    fn a_route_takes_merged_files_and_leaves_a_session_at_its_fork() {
        let chain = Chain::of(forked());
        assert_eq!(chain.leaves(), [node(3, 23), node(1, 6)]);
        let route = chain.route(2, node(3, 22));
        assert_eq!(parts(route.stretches), [(3, 4), (5, 5), (20, 20), (21, 22)]);
        assert_eq!(parts(chain.backwards(node(3, 20))), [(20, 20), (5, 5), (1, 4)]);
        assert!(chain.leads(node(2, 0), node(3, 23)) && !chain.leads(node(1, 6), node(3, 23)));
        assert_eq!(chain.route(0, node(2, 0)), Route::default());
    }

    #[test]
    fn a_missing_file_ends_a_route_and_frees_nothing() {
        for (lost, part) in [(2, 5), (4, 20)] {
            let mut files = forked().to_vec();
            files.remove(lost);
            let chain = Chain::of(files);
            assert_eq!(chain.route(0, node(3, 23)).missing, Some(part));
            assert_eq!(chain.unneeded([node(2, 0)]), forked()[1..2]);
        }
        assert_eq!(Chain::of(forked()).lost_before(node(3, 23)), None);
        assert_eq!(Chain::of(forked()[4..].to_vec()).lost_before(node(3, 23)), Some(node(1, 5)));
    }

    #[test]
    fn only_what_lies_after_a_kept_node_is_needed() {
        let (files, chain) = (forked(), Chain::of(forked()));
        let unneeded = |kept| BTreeSet::from_iter(chain.unneeded([kept]));
        assert_eq!(unneeded(node(1, 3)), BTreeSet::from([files[1]]));
        assert_eq!(unneeded(node(3, 20)), files[..5].iter().copied().collect());
        assert_eq!(unneeded(node(1, 6)), BTreeSet::from(files));
    }

    #[test]
    fn a_name_has_one_spelling() {
        let name = forked()[5];
        assert_eq!(FileName::parse(&name.to_string()), Some(name));
        assert_eq!(FileName::parse(&name.to_string().replace("-23-", "-023-")), None);
        assert_eq!(FileName::parse(&name.to_string().replace("-23-", "-5-")), None);
    }
}
