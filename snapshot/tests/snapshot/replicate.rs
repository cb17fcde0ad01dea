//! The replicator: over loopback TCP, and in the simulation's virtual time.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cairnlog_disk::sim::Sim;
use cairnlog_snapshot::{Disk, Follower, Received, Replicator, ReplicatorOptions, Snapshots};

use crate::pipe::pipe;
use crate::simulated::{open, take};
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn halves(stream: TcpStream) -> io::Result<(TcpStream, TcpStream)> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(SECOND / 100))?;
    stream.set_write_timeout(Some(SECOND / 100))?;
    Ok((stream.try_clone()?, stream))
}

fn eventually(what: &str, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < 120 * SECOND, "never: {what}");
        std::thread::sleep(SECOND / 200);
    }
}

/// Ends the threads of a test, also when it fails.
struct Stop<'a>(&'a AtomicBool, Vec<(Follower, std::net::SocketAddr)>);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        for (follower, address) in &self.1 {
            follower.cancel();
            _ = TcpStream::connect(address);
        }
    }
}

#[test]
fn followers_catch_up_and_heal_over_tcp_that_is_cut_at_random() {
    let (leader, nodes, stopped) =
        (Node::new(), [Node::new(), Node::new()], AtomicBool::new(false));
    let options = ReplicatorOptions::default().back_off(SECOND / 1000, SECOND / 50);
    let replicator = Replicator::new(&leader, options);
    let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let followers = ports.iter().map(|port| (replicator.follower("f"), port.local_addr().unwrap()));
    let first = leader.take(1, 12 * MIB);
    std::thread::scope(|scope| {
        // The third follower never reads.
        let stop = Stop(&stopped, followers.collect());
        for (follower, address) in stop.1.clone() {
            scope.spawn(move || follower.run_blocking(|| halves(TcpStream::connect(address)?)));
        }
        for (seed, (node, port)) in nodes.iter().zip(&ports).enumerate() {
            let (mut rng, stopped) = (fastrand::Rng::with_seed(seed as u64), &stopped);
            scope.spawn(move || {
                for stream in port.incoming().take_while(|_| !stopped.load(SeqCst)) {
                    let (reader, writer) = halves(stream.unwrap()).unwrap();
                    let budget = if rng.bool() { rng.u64(..600) } else { rng.u64(..4 << 20) };
                    _ = node.replicate_from_blocking(
                        reader.take(budget),
                        writer,
                        Received::persist,
                    );
                }
            });
        }
        let delivered = |id| stop.1[..2].iter().all(|(f, _)| f.status().delivered == Some(id));
        eventually("the first snapshot", || delivered(first.id()));
        let second = leader.take_linking(2, &first, 3 * MIB);
        eventually("the second snapshot", || delivered(second.id()));

        let held = nodes[0].latest().unwrap().unwrap();
        std::fs::remove_file(held.dir().join("new")).unwrap();
        _ = held.verify_blocking(quiet());
        eventually("healing", || {
            nodes[0].path("quarantine").exists()
                && nodes[0].latest_sound().unwrap().is_some_and(|s| s.id() == second.id())
        });
        for (node, (follower, _)) in nodes.iter().zip(&stop.1) {
            assert_eq!(tree(node.latest().unwrap().unwrap().dir()), tree(second.dir()));
            assert!(follower.status().failures > 3);
            // Each cut loses at most the chunk that it strikes, which was never accepted.
            assert!(node.stats().bytes_received < 19 * MIB as u64, "{:?}", node.stats());
        }
        assert_eq!(stop.1[2].0.status().delivered, None);
    });
}

/// Runs `follower` against `node`, whose installs each take `install`. This also shows that both
/// futures can move between threads.
fn link(disk: &Disk, follower: &Follower, node: &Snapshots, install: Duration) {
    let (on, follower, node) = (disk.clone(), follower.clone(), node.clone());
    let connect = move || {
        let ((down_in, down_out), (up_in, up_out)) =
            (pipe(1 << 14, usize::MAX), pipe(1 << 14, usize::MAX));
        let (disk, node) = (on.clone(), node.clone());
        let install = move |received: Received| {
            let pause = disk.delay(install);
            async {
                pause.await;
                received.persist().await
            }
        };
        drop(on.spawn_task(async move { node.replicate_from(down_in, up_out, install).await }));
        async { Ok((up_in, down_out)) }
    };
    drop(disk.spawn_task(async move { follower.run(connect).await }));
}

#[test]
fn the_rate_is_shared_and_newer_snapshots_restart_nothing() {
    let sim = Sim::new(1);
    let (disk, leader) = open(&sim, "/l");
    let replicator = Replicator::new(&leader, ReplicatorOptions::default().rate_limit(20_000));
    let first = take(&disk, &leader, 1, 100_000).unwrap().id();
    let followers = ["/a", "/b"].map(|dir| {
        let follower = replicator.follower(dir);
        link(&disk, &follower, &open(&sim, dir).1, Duration::ZERO);
        follower
    });
    for index in 2..=10 {
        sim.advance(SECOND);
        take(&disk, &leader, index, 100_000).unwrap();
    }
    for status in followers.iter().map(Follower::status) {
        assert!(
            (88_000..94_000).contains(&status.done) && status.sending == Some(first),
            "{status:?}"
        );
    }
    sim.advance(2 * SECOND);
    for status in followers.iter().map(Follower::status) {
        assert_eq!((status.delivered, status.sending.unwrap().index()), (Some(first), 10));
    }
    followers.iter().for_each(Follower::cancel);
    let newest = take(&disk, &leader, 11, 10).unwrap().id();
    sim.advance(SECOND);
    assert_eq!(leader.list().iter().map(|info| info.id()).collect::<Vec<_>>(), [newest]);
}

#[test]
fn a_stalled_follower_keeps_no_snapshot_for_ever_and_a_busy_one_is_not_given_up() {
    let sim = Sim::new(1);
    let (disk, leader) = open(&sim, "/l");
    let replicator = Replicator::new(&leader, ReplicatorOptions::default().timeout(5 * SECOND));
    let (stalled, busy) = (replicator.follower("stalled"), replicator.follower("busy"));
    take(&disk, &leader, 1, 10).unwrap();
    link(&disk, &busy, &open(&sim, "/b").1, 20 * SECOND);
    let (follower, mut kept) = (stalled.clone(), Vec::new());
    let connect = move || {
        let ((down_in, down_out), (up_in, up_out)) = (pipe(10, usize::MAX), pipe(10, usize::MAX));
        kept.push((down_in, up_out));
        async { Ok((up_in, down_out)) }
    };
    let running = disk.spawn_task(async move { follower.run(connect).await });
    sim.advance(SECOND);
    let newest = take(&disk, &leader, 2, 10).unwrap().id();
    sim.advance(60 * SECOND);
    assert_eq!((busy.status().delivered, busy.status().failures), (Some(newest), 0));
    assert!(stalled.status().error.unwrap().to_string().contains("stalled"));
    assert_eq!(leader.list().len(), 1);
    leader.close_blocking().unwrap();
    disk.block_on(running);
}

#[test]
fn a_follower_that_asks_or_was_wiped_is_sent_the_newest_again() {
    let sim = Sim::new(1);
    let ((disk, leader), (_, node)) = (open(&sim, "/l"), open(&sim, "/f"));
    let follower = Replicator::new(&leader, ReplicatorOptions::default()).follower("f");
    link(&disk, &follower, &node, Duration::ZERO);
    let id = take(&disk, &leader, 1, 10).unwrap().id();
    sim.advance(SECOND);
    let mut listener = node.listen();
    heard(&mut listener);
    node.request_snapshot();
    sim.advance(600 * SECOND);
    assert_eq!(heard(&mut listener), ["started 1", "ended 1 Ok(())"]);
    for _ in 0..2 {
        node.delete_blocking(id).unwrap();
        sim.advance(SECOND);
        assert_eq!(node.list().len(), 1);
    }
}
