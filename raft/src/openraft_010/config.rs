//! The configurations of openraft that can be stored.

use openraft::vote::{RaftLeaderId, RaftTerm, leader_id_adv, leader_id_std};
use openraft::{NodeId, RaftTypeConfig};

/// Any openraft configuration whose log ids [have a term](HasTerm), as openraft's own do.
pub trait TypeConfig: RaftTypeConfig<LeaderId: RaftLeaderId<Committed: HasTerm>> {}

impl<C: RaftTypeConfig<LeaderId: RaftLeaderId<Committed: HasTerm>>> TypeConfig for C {}

/// The leader in a log id. Only an application with a leader id of its own implements this.
pub trait HasTerm {
    /// The term that its records and snapshots are filed under, or 0 if that is not a number. It
    /// is shown to operators; the adapter itself compares whole log ids.
    fn term_number(&self) -> u64;
}

impl<T: RaftTerm, N: NodeId> HasTerm for leader_id_adv::LeaderId<T, N> {
    fn term_number(&self) -> u64 {
        self.term.as_u64().unwrap_or(0)
    }
}

impl<T: RaftTerm> HasTerm for leader_id_std::CommittedLeaderId<T> {
    fn term_number(&self) -> u64 {
        self.term.as_u64().unwrap_or(0)
    }
}
