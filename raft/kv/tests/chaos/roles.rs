//! What the nodes of one group say of themselves.

use crate::client::until;
use crate::cluster::Cluster;

impl Cluster {
    fn with_role(&self, role: &str) -> u64 {
        let has_it = |&id: &u64| self.client.field(id, "role").is_some_and(|own| own == role);
        until(&format!("there is a {role}"), || self.running.keys().copied().find(has_it))
    }

    pub(crate) fn leader(&self) -> u64 {
        self.with_role("Leader")
    }

    pub(crate) fn follower(&self) -> u64 {
        self.with_role("Follower")
    }

    /// Waits until three sound voters have the same pairs, the last write among them.
    pub(crate) fn converge(&mut self) {
        self.client.insist("PUT", "/keys/last", b"word");
        let voters = format!("[{:?}]", std::collections::BTreeSet::from_iter(self.running.keys()));
        assert_eq!(self.running.len(), 3);
        until("all nodes agree", || {
            self.assert_running();
            let view = |&id| {
                ["health", "voters", "applied", "checksum"].map(|name| self.client.field(id, name))
            };
            let views = Vec::from_iter(self.running.keys().map(view));
            let is_sound = views[0][..2] == [Some("sound".into()), Some(voters.clone())];
            (is_sound && views.iter().all(|view| *view == views[0])).then_some(())
        });
        self.assert_no_panic();
    }
}
