//! The state machine, which is all the storage code that this program has.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use cairnlog_raft::cairnlog::Snapshot;
use cairnlog_raft::openraft::{Saving, State};
use openraft::type_config::alias::EntryOf;
use openraft::{EmptyNode, EntryPayload};
use serde_bytes::{ByteBuf, Bytes};

openraft::declare_raft_types!(pub(crate) Types: D = Put, R = (), Node = EmptyNode);

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Put {
    pub(crate) key: String,
    pub(crate) value: ByteBuf,
}

impl std::fmt::Display for Put {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "put {:?}", self.key)
    }
}

type Map = BTreeMap<String, Arc<[u8]>>;

/// Clones share the pairs: Raft writes through one, and requests read through another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pairs(Arc<Mutex<Map>>);

impl Pairs {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Map> {
        self.0.lock().expect("nothing panics with the lock")
    }

    /// Equal on nodes that have the same pairs.
    pub(crate) fn checksum(&self) -> u32 {
        let pairs = self.lock();
        let parts = pairs.iter().flat_map(|(key, value)| [key.as_bytes(), value]);
        parts.fold(0, |crc, part| crc32c::crc32c_append(crc ^ part.len() as u32, part))
    }
}

impl State<Types> for Pairs {
    fn apply(&mut self, entry: EntryOf<Types>) -> io::Result<()> {
        if let EntryPayload::Normal(Put { key, value }) = entry.payload {
            self.lock().insert(key, value.into_vec().into());
        }
        Ok(())
    }

    fn save(&mut self, _dir: &Path) -> io::Result<Saving> {
        let frozen = self.lock().clone();
        Ok(Saving::later(move |dir| {
            let pairs = Vec::from_iter(frozen.iter().map(|(key, value)| (key, Bytes::new(value))));
            let mut file = BufWriter::new(File::create(dir.join("pairs"))?);
            rmp_serde::encode::write(&mut file, &pairs).map_err(io::Error::other)?;
            file.flush()
        }))
    }

    fn load(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        let file = BufReader::new(File::open(snapshot.dir().join("pairs"))?);
        let pairs: Vec<(String, ByteBuf)> = rmp_serde::from_read(file).map_err(io::Error::other)?;
        let pairs = pairs.into_iter().map(|(key, value)| (key, value.into_vec().into())).collect();
        *self.lock() = pairs;
        Ok(())
    }
}
