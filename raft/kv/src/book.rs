//! The cluster's directory: a store for each node, and files that say where each listens. Across
//! machines, the addresses would go into openraft's membership instead.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::{fs, io};

/// One of a node's ports.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Door {
    Http,
    Peer,
    /// Open before the store is, for peers whose logs are damaged.
    Heal,
}

#[derive(Clone, Debug)]
pub(crate) struct Book {
    pub(crate) dir: PathBuf,
}

impl Book {
    pub(crate) fn new(dir: &str) -> Self {
        Self { dir: dir.into() }
    }

    pub(crate) fn store(&self, id: u64) -> PathBuf {
        self.dir.join(id.to_string())
    }

    fn page(&self, id: u64, door: Door) -> PathBuf {
        self.store(id).with_extension(match door {
            Door::Http => "http",
            Door::Peer => "peer",
            Door::Heal => "heal",
        })
    }

    pub(crate) fn publish(&self, id: u64, door: Door, port: u16) -> io::Result<()> {
        let draft = self.store(id).with_extension("draft");
        fs::write(&draft, port.to_string())?;
        fs::rename(draft, self.page(id, door))
    }

    /// For a node that has stopped, whose ports another program may get.
    pub(crate) fn withdraw(&self, id: u64) {
        for door in [Door::Http, Door::Peer, Door::Heal] {
            _ = fs::remove_file(self.page(id, door));
        }
    }

    pub(crate) fn address(&self, id: u64, door: Door) -> io::Result<SocketAddr> {
        let port: u16 =
            fs::read_to_string(self.page(id, door))?.parse().map_err(io::Error::other)?;
        Ok((Ipv4Addr::LOCALHOST, port).into())
    }

    /// The nodes that say that this door of theirs is open.
    pub(crate) fn nodes(&self, door: Door) -> io::Result<Vec<u64>> {
        let id = |name: &str| {
            let id = name.split_once('.')?.0.parse().ok()?;
            self.page(id, door).ends_with(name).then_some(id)
        };
        let entries = fs::read_dir(&self.dir)?.flatten();
        Ok(entries.filter_map(|entry| id(entry.file_name().to_str()?)).collect())
    }
}
