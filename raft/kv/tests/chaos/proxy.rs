use std::io::{self, Read};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use crate::client::Client;

/// Stands between a node and its peers, and cuts their connections.
pub(crate) struct Proxy {
    cuts: Arc<AtomicU64>,
}

impl Proxy {
    /// Lets `budget` bytes of each connection through to the node. After `most` cuts, it lets
    /// nothing through, so that a transfer cannot end before the test has acted.
    pub(crate) fn before(client: &Client, id: u64, budget: u64, most: u64) -> Self {
        let target = (Ipv4Addr::LOCALHOST, client.port(id, "peer").unwrap());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        fs::write(client.dir.join(format!("{id}.peer")), port.to_string()).unwrap();
        listener.set_nonblocking(true).unwrap();
        let cuts = Arc::new(AtomicU64::new(0));
        let watched = Arc::downgrade(&cuts);
        thread::spawn(move || {
            while let Some(cuts) = watched.upgrade() {
                match listener.accept() {
                    Ok((peer, _)) if cuts.load(Relaxed) < most => {
                        let node = TcpStream::connect(target);
                        thread::spawn(move || relay(&peer, &node?, budget, &cuts));
                    }
                    _ => thread::sleep(Duration::from_millis(5)),
                }
            }
        });
        Self { cuts }
    }

    pub(crate) fn cuts(&self) -> u64 {
        self.cuts.load(Relaxed)
    }
}

fn relay(peer: &TcpStream, node: &TcpStream, budget: u64, cuts: &AtomicU64) -> io::Result<()> {
    [peer, node].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(|| (io::copy(&mut { node }, &mut { peer }), peer.shutdown(Shutdown::Both)));
        let passed = io::copy(&mut peer.take(budget), &mut { node });
        cuts.fetch_add(passed.is_ok_and(|bytes| bytes == budget).into(), Relaxed);
        node.shutdown(Shutdown::Both)
    })
}
