use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::client::{Client, until};

type Pairs = Vec<(String, Vec<u8>)>;

/// Clients that write new keys, and remember those that were acknowledged.
pub(crate) struct Load {
    client: Client,
    acknowledged: Arc<Mutex<Pairs>>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    pub(crate) fn start(client: &Client) -> Self {
        let (acknowledged, stop) = (Arc::<Mutex<Pairs>>::default(), Arc::<AtomicBool>::default());
        let writer = |who| {
            let (client, acknowledged, stop) = (client.clone(), acknowledged.clone(), stop.clone());
            thread::spawn(move || {
                for n in (0..).take_while(|_| !stop.load(Relaxed)) {
                    let (key, value) =
                        (format!("{who}-{n}"), vec![fastrand::u8(..); fastrand::usize(..2000)]);
                    if let Some((code, _)) = client.try_any("PUT", &format!("/keys/{key}"), &value)
                    {
                        assert_eq!(code, 200);
                        acknowledged.lock().unwrap().push((key, value));
                    }
                    // Each key is read back at the end.
                    thread::sleep(Duration::from_millis(10));
                }
            })
        };
        let threads = (0..4).map(writer).collect();
        Self { client: client.clone(), acknowledged, stop, threads }
    }

    pub(crate) fn put(&self, key: String, value: Vec<u8>) {
        self.client.insist("PUT", &format!("/keys/{key}"), &value);
        self.acknowledged.lock().unwrap().push((key, value));
    }

    /// Waits until that many more writes are acknowledged.
    #[track_caller]
    pub(crate) fn wait_for(&self, writes: usize) {
        let count = || self.acknowledged.lock().unwrap().len();
        let goal = count() + writes;
        until("writes are acknowledged", || (count() >= goal).then_some(()));
    }

    pub(crate) fn stop(mut self) -> Pairs {
        self.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        std::mem::take(&mut self.acknowledged.lock().unwrap())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

pub(crate) fn read_back(client: &Client, acknowledged: &Pairs) {
    for (key, value) in acknowledged {
        let (code, found) = client.insist("GET", &format!("/keys/{key}"), b"");
        assert!(code == 200 && found == *value, "{key} was acknowledged, and is lost");
    }
    println!("{} writes were acknowledged", acknowledged.len());
}
