//! A node has two connections to each peer: one for the messages of all shards, and one for their
//! snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use cairnlog_raft::SnapshotChannel;
use cairnlog_raft::cairnlog::Snapshot;
use cairnlog_raft::raft_rs::raft::SnapshotStatus;
use cairnlog_raft::raft_rs::raft::prelude::{Message, MessageType};
use protobuf::Message as _;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::timeout;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};

use crate::driver::Input;
use crate::node::{FOUNDERS, Node, tell};
use crate::state::SLOTS;
use crate::wire::{connect, read, write};
use crate::{Book, Result};

/// What waits for a peer. More is dropped, and Raft sends it again.
const QUEUE: usize = 1024;
/// The entries in one parcel, unless a single message has more.
const PARCEL_BYTES: usize = 4 << 20;
/// After this a transfer starts over, and so resumes.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

type Channel = SnapshotChannel<Compat<OwnedReadHalf>, Compat<OwnedWriteHalf>>;
type Letters = Vec<(u64, Message)>;
type Shipment = (u64, Message, Snapshot);

#[derive(Serialize, Deserialize)]
enum Purpose {
    Messages,
    Snapshots,
}

pub(crate) struct Peers(BTreeMap<u64, (Sender<Letters>, Sender<Shipment>)>);

impl Peers {
    pub(crate) fn start(book: &Book, own: u64, driver: &SyncSender<Input>) -> Self {
        let start = |to| {
            let (messages, snapshots) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
            tokio::spawn(carry_messages(book.clone(), to, messages.1));
            tokio::spawn(carry_snapshots(book.clone(), to, snapshots.1, driver.clone()));
            (to, (messages.0, snapshots.0))
        };
        Self(FOUNDERS.into_iter().filter(|&id| id != own).map(start).collect())
    }

    pub(crate) fn send(&self, mut messages: Letters) {
        for (&to, (queue, _)) in &self.0 {
            let letters = Vec::from_iter(messages.extract_if(.., |(_, message)| message.to == to));
            if !letters.is_empty() {
                _ = queue.try_send(letters);
            }
        }
    }

    /// If it says yes, the driver hears the outcome.
    pub(crate) fn send_snapshot(&self, shard: u64, message: Message, snapshot: Snapshot) -> bool {
        let queue = self.0.get(&message.to).map(|(_, queue)| queue);
        queue.is_some_and(|queue| queue.try_send((shard, message, snapshot)).is_ok())
    }
}

async fn open(book: &Book, to: u64, purpose: Purpose) -> Result<TcpStream> {
    let mut stream = connect(book, to).await?;
    write(&mut stream, &purpose).await.map(|()| stream)
}

fn channel(stream: TcpStream) -> Channel {
    let (reader, writer) = stream.into_split();
    SnapshotChannel::new(reader.compat(), writer.compat_write())
}

async fn carry_messages(book: Book, to: u64, mut queue: Receiver<Letters>) {
    let mut idle = None;
    while let Some(letters) = queue.recv().await {
        let send = async {
            let mut stream = match idle.take() {
                Some(stream) => stream,
                None => open(&book, to, Purpose::Messages).await?,
            };
            let (mut parcel, mut bytes) = (Vec::new(), 0);
            for (shard, message) in letters {
                let encoded = message.write_to_bytes()?;
                bytes += encoded.len();
                parcel.push((shard, ByteBuf::from(encoded)));
                if bytes > PARCEL_BYTES {
                    write(&mut stream, &std::mem::take(&mut parcel)).await?;
                    bytes = 0;
                }
            }
            write(&mut stream, &parcel).await.map(|()| stream)
        };
        idle = send.await.ok();
    }
}

async fn carry_snapshots(
    book: Book,
    to: u64,
    mut queue: Receiver<Shipment>,
    driver: SyncSender<Input>,
) {
    let mut idle = None::<Channel>;
    while let Some((shard, message, snapshot)) = queue.recv().await {
        let send = async {
            let channel = match idle.take().filter(Channel::is_usable) {
                Some(usable) => idle.insert(usable),
                None => idle.insert(channel(open(&book, to, Purpose::Snapshots).await?)),
            };
            Result::<_>::Ok(channel.send(shard, &message.write_to_bytes()?, &snapshot).await?.sent)
        };
        let status = match timeout(TRANSFER_TIMEOUT, send).await {
            Ok(Ok(sent)) => {
                let (bytes, skipped) = (sent.bytes, sent.skipped);
                eprintln!("sent shard {shard} to node {to}: {bytes} bytes, and it had {skipped}");
                SnapshotStatus::Finish
            }
            _ => SnapshotStatus::Failure,
        };
        _ = tell(&driver, Input::Sent { shard, to, status });
    }
}

fn decode(shard: u64, bytes: &[u8]) -> Result<Message> {
    let message = Message::parse_from_bytes(bytes)?;
    if shard >= SLOTS || !FOUNDERS.contains(&message.from) {
        return Err("the message is not from this cluster".into());
    }
    Ok(message)
}

/// Answers one connection. Any error hangs up.
pub(crate) async fn serve(node: Arc<Node>, mut stream: TcpStream) -> Result<()> {
    if read::<u64>(&mut stream).await? != node.id {
        return Err("the call is for a node that had this port before".into());
    }
    if let Purpose::Snapshots = read(&mut stream).await? {
        return take_snapshots(&node, channel(stream)).await;
    }
    loop {
        let parcel: Vec<(u64, ByteBuf)> = read(&mut stream).await?;
        let letters = parcel.iter().map(|(shard, bytes)| Ok((*shard, decode(*shard, bytes)?)));
        let mut letters: Letters = letters.collect::<Result<_>>()?;
        // One counts only with its files.
        letters.retain(|(_, message)| message.get_msg_type() != MessageType::MsgSnapshot);
        tell(&node.driver, Input::Messages(letters))?;
    }
}

async fn take_snapshots(node: &Node, mut channel: Channel) -> Result<()> {
    while let Some(offer) = channel.offer().await? {
        let (shard, message) = (offer.group, decode(offer.group, &offer.note)?);
        let Some(store) = node.groups.store(shard) else {
            channel.refuse("this node does not have that shard yet").await?;
            continue;
        };
        let hand_over = |received| async move {
            // Raft's own answer goes with the other messages.
            _ = tell(&node.driver, Input::Snapshot(shard, Box::new((message, received))));
            Ok(Vec::new())
        };
        channel.accept(&store, hand_over).await?;
    }
    Ok(())
}
