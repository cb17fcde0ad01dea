//! The sharded example as real processes on loopback, with 64 groups and more. Nothing is asserted
//! of time: each step waits for its condition, with a deadline that only a hang meets.

#[path = "../chaos/client.rs"]
mod client;
#[path = "../chaos/cluster.rs"]
mod cluster;
#[path = "../chaos/load.rs"]
mod load;
#[path = "../chaos/proxy.rs"]
mod proxy;

use client::{Client, until};
use cluster::Cluster;
use load::Load;
use proxy::Proxy;

const PROGRAM: &str = env!("CARGO_BIN_EXE_cairnlog-shards");

const SHARD_SLOTS: u32 = 1024;
/// The shard whose snapshot is larger than any connection lives.
const LARGE: u32 = 5 * SHARD_SLOTS;
const LARGE_BYTES: u64 = 4 << 20;
const CONNECTION_BYTES: u64 = 5 << 19;

/// Keys that lie in the shard which starts at `slot`.
fn keys_in(slot: u32, prefix: &'static str) -> impl Iterator<Item = String> {
    let slot_of = |key: &String| crc32c::crc32c(key.as_bytes()) % (1 << 16);
    let keys = (0..).map(move |n| format!("{prefix}-{n}"));
    keys.filter(move |key| (slot..slot + SHARD_SLOTS / 2).contains(&slot_of(key)))
}

/// The first index of a shard's log on a node, and the applied one.
fn indexes(client: &Client, id: u64, shard: u32) -> Option<(u64, u64)> {
    let line = client.field(id, &format!("shard {shard}: log from"))?;
    let (first, applied) = line.split_once(", applied ")?;
    Some((first.parse().ok()?, applied.parse().ok()?))
}

/// Writes to a shard until nodes 1 and 2 have compacted all that they have applied by now.
fn outrun(client: &Client, load: &Load, shard: u32, prefix: &'static str) {
    let of = |id| until("the node has the shard", || indexes(client, id, shard));
    let (applied, mut keys) = (of(1).1.max(of(2).1), keys_in(shard, prefix));
    until("only the databases have those", || {
        load.put(keys.next().unwrap(), vec![1]);
        (of(1).0.min(of(2).0) > applied + 1).then_some(())
    });
}

fn split(client: &Client, slot: u32) {
    client.insist("PUT", &format!("/shards/{slot}"), b"");
}

fn converge(cluster: &mut Cluster, shards: u64) {
    let client = cluster.client.clone();
    until("all nodes agree", || {
        cluster.assert_running();
        let view = |id| {
            let status = client.status(id)?;
            let agreed = ["health", "shards", "applied", "checksum"];
            let lines =
                status.lines().filter(|line| agreed.iter().any(|name| line.starts_with(name)));
            Some(Vec::from_iter(lines).join(", "))
        };
        let views = [view(1)?, view(2)?, view(3)?];
        let is_whole = views[0].starts_with(&format!("health sound, shards {shards},"));
        (is_whole && views.iter().all(|view| *view == views[0])).then_some(())
    });
    cluster.assert_no_panic();
}

#[test]
fn chaos_loses_no_acknowledged_write_and_a_cut_transfer_resumes() {
    let mut cluster = Cluster::new();
    (1..=3).for_each(|id| cluster.start(id));
    let client = cluster.client.clone();
    assert_eq!(client.number(1, "shards"), Some(64));
    let load = Load::start(&client);

    for id in 1..=3 {
        load.wait_for(60);
        split(&client, id as u32 * SHARD_SLOTS + 300);
        cluster.kill(id);
        load.wait_for(60);
        split(&client, id as u32 * SHARD_SLOTS + 700);
        cluster.start(id);
    }
    load.wait_for(60);
    split(&client, 9 * SHARD_SLOTS + 512);
    (1..=3).for_each(|id| cluster.kill(id));
    (1..=3).for_each(|id| cluster.start(id));
    load.wait_for(60);

    // Node 3 misses a large shard's writes and a split, and can get both only as snapshots.
    cluster.kill(3);
    for (key, n) in keys_in(LARGE, "large").zip(1..=16) {
        load.put(key, vec![n; LARGE_BYTES as usize / 16]);
    }
    split(&client, 12 * SHARD_SLOTS + 512);
    outrun(&client, &load, LARGE, "past-the-large");
    outrun(&client, &load, 12 * SHARD_SLOTS, "past-the-split");
    let acknowledged = load.stop();
    let _proxy = resume_a_cut_transfer(&mut cluster);
    converge(&mut cluster, 72);

    // From here on there is no majority without what node 3 was sent.
    cluster.kill(1);
    load::read_back(&client, &acknowledged);
    cluster.start(1);
    converge(&mut cluster, 72);
}

/// The others are stopped meanwhile, so that they never learn node 3's own port.
fn start_behind_a_proxy(cluster: &mut Cluster, most_cuts: u64) -> Proxy {
    (1..=2).for_each(|id| cluster.kill(id));
    cluster.start(3);
    let proxy = Proxy::before(&cluster.client, 3, CONNECTION_BYTES, most_cuts);
    (1..=2).for_each(|id| cluster.start(id));
    proxy
}

/// No connection to node 3 lives long enough for the large shard's snapshot, and the node dies
/// with a part of it.
fn resume_a_cut_transfer(cluster: &mut Cluster) -> Proxy {
    let proxy = start_behind_a_proxy(cluster, 1);
    until("the transfer is cut", || (proxy.cuts() > 0).then_some(()));
    cluster.kill(3);
    drop(proxy);

    let proxy = start_behind_a_proxy(cluster, u64::MAX);
    let start = format!("sent shard {LARGE} to node 3: ");
    let (sent, skipped) = until("the large shard arrives", || {
        let said = cluster.said(1) + &cluster.said(2);
        let line = said.lines().filter_map(|line| line.strip_prefix(&start));
        let sizes = line.filter_map(|line| line.split_once(" bytes, and it had "));
        let mut sizes =
            sizes.filter_map(|(sent, had)| sent.parse::<u64>().ok().zip(had.parse::<u64>().ok()));
        sizes.find(|(sent, skipped)| sent + skipped > LARGE_BYTES)
    });
    assert!(sent < CONNECTION_BYTES && skipped >= 1 << 20, "{sent} sent, {skipped} skipped");
    println!("the cut transfer resumed: {sent} bytes were sent, and {skipped} skipped");
    proxy
}
