//! A bank whose accounts are spread over 256 partitions, each a store with its own state and
//! snapshots. A transfer is written to two partitions at once, so no crash makes or loses money.
//!
//! ```text
//! cargo run --example bank -- target/bank
//! ```
//!
//! Type transfers such as `alice bob 40`. Kill it at any moment and run it again.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog::{Batch, Covers, Director, Options, Recovered, Store, StoreSet, Triggers};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PARTITIONS: u32 = 256;
/// The transfers that may be on their way to the disk.
const IN_FLIGHT: usize = 1000;

/// One partition's state. Each record is a booking: an account and an amount.
#[derive(Clone, Default)]
struct Accounts {
    balances: BTreeMap<String, i128>,
    applied: u64,
}

impl Accounts {
    fn book(&mut self, booking: &str) -> Result<()> {
        let (account, amount) = booking.split_once(' ').ok_or("not a booking")?;
        *self.balances.entry(account.to_owned()).or_default() += amount.parse::<i128>()?;
        Ok(())
    }

    async fn save(self, dir: PathBuf) -> io::Result<Covers> {
        let lines = self.balances.iter().map(|(account, balance)| format!("{account} {balance}\n"));
        tokio::fs::write(dir.join("balances"), lines.collect::<String>()).await?;
        Ok(Covers::through(self.applied))
    }
}

/// Rebuilds a partition's state, and starts the tasks that keep it and its snapshots up to date.
/// Returns the balances that it found.
async fn start(store: &Store, tasks: &mut JoinSet<Result<()>>) -> Result<BTreeMap<String, i128>> {
    let Recovered { snapshot, mut replay, snapshotter, .. } = store.recover().await?;
    let mut accounts = Accounts::default();
    if let Some(snapshot) = snapshot {
        let text = tokio::fs::read_to_string(snapshot.dir().join("balances")).await?;
        text.lines().try_for_each(|line| accounts.book(line))?;
        accounts.applied = snapshot.covers().processed();
    }
    while let Some(record) = replay.recv().await.transpose()? {
        accounts.book(str::from_utf8(record.data())?)?;
        accounts.applied = record.index();
    }
    let (found, accounts) = (accounts.balances.clone(), Arc::new(Mutex::new(accounts)));

    let (mut records, state) = (replay.follow(), accounts.clone());
    tasks.spawn(async move {
        while let Some(record) = records.recv().await.transpose()? {
            let mut accounts = state.lock().unwrap();
            accounts.book(str::from_utf8(record.data())?)?;
            accounts.applied = record.index();
        }
        Ok(())
    });
    let director = Director::new(snapshotter, Triggers::default().period(Duration::from_secs(5)));
    tasks.spawn(async move {
        Ok(director.run(|dir| accounts.lock().unwrap().clone().save(dir)).await?)
    });
    Ok(found)
}

async fn transfer(set: &StoreSet, partitions: &[Store], line: &str) -> Result<()> {
    let [from, to, amount] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("expected two accounts and an amount".into());
    };
    let amount: u64 = amount.parse()?;
    let mut batches = BTreeMap::<u32, Batch>::new();
    for (account, sign) in [(from, '-'), (to, '+')] {
        let partition = crc32c::crc32c(account.as_bytes()) % PARTITIONS;
        batches.entry(partition).or_default().push(&format!("{account} {sign}{amount}"));
    }
    let batches = batches.into_iter().map(|(n, batch)| (partitions[n as usize].journal(), batch));
    set.write(batches).await?;
    Ok(())
}

pub(crate) async fn run(dir: &Path) -> Result<()> {
    let set = StoreSet::open(dir, Options::default()).await?;
    let (mut partitions, mut balances, mut tasks) = (Vec::new(), BTreeMap::new(), JoinSet::new());
    for number in 0..PARTITIONS {
        let store = set.store(&format!("partition-{number}"), Options::default()).await?;
        balances.extend(start(&store, &mut tasks).await?);
        partitions.push(store);
    }
    let (held, sum) = (balances.values().filter(|&&it| it > 0), balances.values().sum::<i128>());
    println!("opened: {} is held, and the balances add up to {sum}", held.sum::<i128>());

    let (sender, mut lines) = tokio::sync::mpsc::channel(IN_FLIGHT);
    std::thread::spawn(move || io::stdin().lines().try_for_each(|it| sender.blocking_send(it)));
    let (partitions, mut transfers) = (Arc::new(partitions), JoinSet::new());
    loop {
        tokio::select! {
            line = lines.recv(), if transfers.len() < IN_FLIGHT => {
                let Some(line) = line.transpose()? else { break };
                let (set, partitions) = (set.clone(), partitions.clone());
                // Transfers that are under way together share one sync.
                transfers.spawn(async move {
                    match transfer(&set, &partitions, &line).await {
                        Ok(()) => println!("durable: {line}"),
                        Err(error) => println!("refused {line:?}: {error}"),
                    }
                });
            }
            Some(done) = transfers.join_next() => done?,
            Some(ended) = tasks.join_next() => ended??,
        }
    }
    transfers.join_all().await;
    tasks.shutdown().await;
    Ok(set.close().await?)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let outcome = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [dir] => run(dir.as_ref()).await,
        _ => Err("usage: bank DIR".into()),
    };
    u8::from(outcome.inspect_err(|error| eprintln!("bank: {error}")).is_err()).into()
}
