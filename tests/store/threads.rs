//! What may cross threads. A private field can take that away, and the compiler is the judge.

use cairnlog::backup::{BackupId, Backups};
use cairnlog::*;
use futures_lite::io::{empty, sink};

fn shared<T: Send + Sync + 'static>() {}

fn sent(_: impl Future + Send) {}

macro_rules! shared {
    ($($name:ty),* $(,)?) => { $(shared::<$name>();)* };
}

#[test]
fn public_types_are_send_and_sync() {
    shared!(Accepted, Backups, Batch, Budget, Chunk, ChunkReader, Covers, Delay, Director, Disk);
    shared!(Error, Event, Follow, Follower, Health, Installed, Journal, Listener, Options);
    shared!(Pending, Persisted, Progress, Reader, Received, Receiver, Record, Recovered, Replay);
    shared!(ReplayFollow, Replicator, Report, Snapshot, Snapshotter, Stats, Store, Task<()>);
    shared!(cairnlog_snapshot::Listener, cairnlog_snapshot::Pending, cairnlog_snapshot::Snapshots);
}

#[test]
fn futures_are_send() {
    let _ = |journal: Journal, accepted: Accepted, mut follow: Follow| {
        sent(journal.append(b""));
        sent(journal.write(Batch::new()));
        sent(journal.submit(Batch::new()));
        sent(journal.read(.., 0));
        sent(journal.close());
        sent(accepted.durable());
        sent(follow.recv());
    };
    let _ = |store: Store, received: Received, snapshotter: Snapshotter, pending: Pending| {
        sent(Store::open("", Options::default()));
        sent(verify("", Options::default(), Progress::default()));
        sent(repair("", Options::default(), Loss::Refuse, Progress::default()));
        sent(store.recover());
        sent(store.receive(empty(), sink(), Progress::default()));
        sent(store.replicate_from(empty(), sink()));
        sent(store.install(received, Batch::new()));
        sent(store.close());
        sent(snapshotter.begin());
        sent(pending.persist(Covers::through(0)));
    };
    let _ = |snapshot: Snapshot, mut chunks: ChunkReader, mut receiver: Receiver, chunk: Chunk| {
        sent(snapshot.verify(Progress::default()));
        sent(snapshot.restore_into("", |_| false, Progress::default()));
        sent(snapshot.send(empty(), sink(), Progress::default()));
        sent(chunks.read());
        sent(receiver.accept(chunk));
        sent(receiver.finish());
    };
    let _ = |backups: Backups, store: Store, id: BackupId| {
        sent(backups.create(&store));
        sent(backups.create_at_checkpoint(&store, ""));
        sent(backups.verify(&[id]));
        sent(backups.restore(id, "", Options::default()));
        sent(backups.delete(id));
    };
}
