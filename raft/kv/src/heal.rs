//! Healing a damaged log from the other nodes', and lending them this one.

use std::sync::Arc;
use std::time::Duration;

use cairnlog_raft::cairnlog::{self, Healer, Options, Store};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};

use crate::book::Door;
use crate::serve::listen;
use crate::wire::{knock, read};
use crate::{Book, Result};

/// After this a peer must connect again, so that one which stalls keeps no files on the disk.
const LENDING_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) async fn open(book: &Book, id: u64, options: Options) -> Result<Store> {
    // First, since all nodes may be damaged at once and need each other.
    std::fs::create_dir_all(&book.dir)?;
    listen(&Arc::new((book.clone(), id)), book, id, Door::Heal, 0, lend).await?;
    let healed = cairnlog_raft::heal(book.store(id), options.clone(), || peers(book, id)).await?;
    for part in healed.parts() {
        eprintln!("node {id} has healed what it found: {}", part.damage());
    }
    Ok(Store::open(book.store(id), options).await?)
}

async fn lend(node: Arc<(Book, u64)>, mut stream: TcpStream) -> Result<()> {
    let (book, id) = &*node;
    if read::<u64>(&mut stream).await? != *id {
        return Err("the call is for a node that had this port before".into());
    }
    let (from, to) = stream.split();
    let lending = cairnlog::serve(
        book.store(*id),
        None,
        Options::default(),
        from.compat(),
        to.compat_write(),
    );
    Ok(timeout(LENDING_TIMEOUT, lending).await??)
}

/// All that can be reached now.
pub(crate) async fn peers(book: &Book, id: u64) -> Healer<'static> {
    let mut healer = Healer::new();
    for other in book.nodes(Door::Heal).unwrap_or_default().into_iter().filter(|&it| it != id) {
        if let Ok(stream) = knock(book, other, Door::Heal).await {
            let (from, to) = stream.into_split();
            healer = healer.peer(from.compat(), to.compat_write());
        }
    }
    healer
}
