//! The example as real processes on loopback. Nothing is asserted of time: each step waits for its
//! condition, with a deadline that only a hang meets.

mod client;
mod cluster;
mod load;
mod proxy;
mod roles;
mod rot;

use std::process::{Command, Stdio};

use cairnlog_raft::cairnlog::Store;
use client::{Client, until};
use cluster::Cluster;
use load::Load;
use proxy::Proxy;

const PROGRAM: &str = env!("CARGO_BIN_EXE_cairnlog-kv");

#[test]
fn one_command_starts_three_nodes_that_keep_a_value_and_stop_with_it() {
    let dir = tempfile::tempdir().unwrap();
    let client = Client::new(dir.path());
    for first in [true, false] {
        let mut command = Command::new(PROGRAM);
        command.arg("cluster").arg(dir.path()).stdout(Stdio::null());
        let launcher = cluster::Process(command.spawn().unwrap());
        until("three nodes run", || (client.nodes().len() == 3).then_some(()));
        if first {
            client.insist("PUT", "/keys/colour", b"green");
            assert_eq!(client.insist("GET", "/keys/size", b"").0, 404);
        }
        for id in 1..=3 {
            let answer =
                || client.follow(id, "GET", "/keys/colour", b"").filter(|(code, _)| *code != 503);
            assert_eq!(until("each node leads to the value", answer), (200, b"green".to_vec()));
        }
        drop(launcher);
        until("the nodes stop", || client.nodes().is_empty().then_some(()));
        // They withdraw before they close their stores.
        for id in 1..=3 {
            let open = || {
                Store::open_blocking(dir.path().join(id.to_string()), cairnlog_raft::options()).ok()
            };
            until("its store is free", open);
        }
    }
}

#[test]
fn chaos_loses_no_acknowledged_write() {
    let mut cluster = Cluster::new();
    (1..=3).for_each(|id| cluster.start(id));
    let client = cluster.client.clone();
    let load = Load::start(&client);
    // Enough state that a transfer takes several chunks.
    for n in 0..12 {
        load.put(format!("large-{n}"), vec![n; 256 << 10]);
    }
    let large_through = (1..=3).filter_map(|id| client.number(id, "applied")).max().unwrap();

    for _ in 0..2 {
        for victim in [Cluster::leader as fn(&Cluster) -> u64, Cluster::follower] {
            load.wait_for(60);
            let id = victim(&cluster);
            cluster.kill(id);
            load.wait_for(60);
            cluster.start(id);
        }
    }
    for id in 1..=3 {
        let is_purged = |&index: &u64| index > large_through;
        until("only snapshots have those", || client.number(id, "purged").filter(is_purged));
    }
    replace_a_wiped_node(&mut cluster, &load);
    lose_a_followers_snapshot(&mut cluster, &load);

    load.wait_for(60);
    let acknowledged = load.stop();
    cluster.converge();
    load::read_back(&client, &acknowledged);
}

/// It comes back as node 4, by a snapshot whose transfer is cut twice.
fn replace_a_wiped_node(cluster: &mut Cluster, load: &Load) {
    let (client, wiped) = (cluster.client.clone(), cluster.follower());
    cluster.kill(wiped);
    std::fs::remove_dir_all(cluster.store(wiped)).unwrap();
    client.insist("DELETE", &format!("/members/{wiped}"), b"");

    cluster.start(4);
    let proxy = Proxy::before(&client, 4, 3 << 19, 1);
    std::thread::scope(|scope| {
        scope.spawn(|| client.insist("PUT", "/members/4", b""));
        // First the connection breaks, and then the receiver dies with a part of the snapshot.
        until("the transfer is cut", || (proxy.cuts() > 0).then_some(()));
        assert_eq!(client.number(4, "applied"), Some(0));
        cluster.kill(4);
        drop(proxy);
        cluster.start(4);
    });
    load.wait_for(60);
    until("it has a snapshot", || client.number(4, "snapshot").filter(|&index| index > 0));
}

fn lose_a_followers_snapshot(cluster: &mut Cluster, load: &Load) {
    let (client, victim) = (cluster.client.clone(), cluster.follower());
    until("it depends on a snapshot", || {
        client.number(victim, "purged").filter(|&index| index > 0)
    });
    // All die under load, so its log is current and no leader would send it a snapshot.
    let all = client.nodes();
    all.iter().for_each(|&id| cluster.kill(id));
    for snapshot in std::fs::read_dir(cluster.store(victim).join("snapshots")).unwrap() {
        std::fs::remove_file(snapshot.unwrap().path().join("data/pairs")).unwrap();
    }

    cluster.start(victim);
    until("it notices", || {
        client.field(victim, "health").filter(|says| says.starts_with("needs a snapshot"))
    });
    assert_eq!(client.field(victim, "role").unwrap(), "none");
    for method in ["GET", "PUT"] {
        let (code, why) = client.follow(victim, method, "/keys/large-0", b"").unwrap();
        assert_eq!((code, why), (503, format!("node {victim} has no sound state yet\n").into()));
    }

    let others = Vec::from_iter(all.into_iter().filter(|&id| id != victim));
    others.iter().for_each(|&id| cluster.start(id));
    until("it fetches a snapshot", || {
        cluster.said(victim).contains("has fetched snapshot").then_some(())
    });
    // From here on there is no majority without it.
    cluster.kill(others[0]);
    load.wait_for(60);
    cluster.start(others[0]);
}
