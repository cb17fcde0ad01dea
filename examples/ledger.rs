//! An event-sourced ledger on tokio, with two exporters, the director and a follower.
//!
//! ```text
//! cargo run --example ledger -- follow target/ledger-b 127.0.0.1:7000
//! cargo run --example ledger -- lead target/ledger-a 127.0.0.1:7000
//! ```
//!
//! Type payments such as `alice 40` into the leader. SIGTERM or Ctrl-C stops either cleanly.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog::{
    Batch, Covers, Director, Event, Journal, Options, Recovered, ReplicatorOptions, Snapshot,
    SnapshotEvent, Store, Triggers,
};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Debug, Default)]
struct Ledger {
    balances: BTreeMap<String, i128>,
    /// The index of the last payment that the balances include.
    applied: u64,
}

fn parse(payment: &str) -> Result<(&str, i128)> {
    let (account, amount) = payment.split_once(' ').ok_or("expected an account and an amount")?;
    Ok((account, amount.parse()?))
}

impl Ledger {
    fn pay(&mut self, payment: &str) -> Result<()> {
        let (account, amount) = parse(payment)?;
        let balance = self.balances.entry(account.to_owned()).or_default();
        *balance = balance.saturating_add(amount);
        Ok(())
    }

    async fn load(snapshot: Option<Snapshot>) -> Result<Self> {
        let mut ledger = Self::default();
        if let Some(snapshot) = snapshot {
            let text = tokio::fs::read_to_string(snapshot.dir().join("balances")).await?;
            text.lines().try_for_each(|line| ledger.pay(line))?;
            ledger.applied = snapshot.covers().processed();
        }
        Ok(ledger)
    }

    async fn save(self, dir: PathBuf) -> io::Result<Covers> {
        let lines = self.balances.iter().map(|(account, balance)| format!("{account} {balance}\n"));
        tokio::fs::write(dir.join("balances"), lines.collect::<String>()).await?;
        Ok(Covers::through(self.applied))
    }
}

/// Appends the payments of `least` or more to a file, each at least once. Its hold keeps in the log
/// what it has not yet exported, also across restarts.
async fn export(journal: Journal, name: &str, dir: PathBuf, least: i128) -> Result<()> {
    let path = dir.join(format!("{name}.txt"));
    let mut file = tokio::fs::File::options().create(true).append(true).open(path).await?;
    let mut records = journal.follow(journal.hold(name).ok_or("the hold is gone")?.from);
    while let Some(record) = records.recv().await.transpose()? {
        let (index, payment) = (record.index(), str::from_utf8(record.data())?);
        if parse(payment)?.1 >= least {
            file.write_all(format!("{index} {payment}\n").as_bytes()).await?;
        }
        if Some(index) == journal.last_index() || index.is_multiple_of(1000) {
            file.flush().await?;
            file.sync_data().await?;
            journal.advance_hold(name, index + 1)?;
        }
    }
    Ok(())
}

fn take_payments(journal: &Journal) {
    for line in io::stdin().lines().map_while(io::Result::ok) {
        match parse(&line).and_then(|_| Ok(journal.append_blocking(&line)?)) {
            Ok(index) => println!("payment {index} is durable"),
            Err(error) => println!("refused {line:?}: {error}"),
        }
    }
}

async fn lead(store: &Store, address: String, tasks: &mut JoinSet<Result<()>>) -> Result<Director> {
    let journal = store.journal();
    let Recovered { snapshot, replay, snapshotter, .. } = store.recover().await?;
    let ledger = Arc::new(Mutex::new(Ledger::load(snapshot).await?));

    let (mut records, state) = (replay.follow(), ledger.clone());
    tasks.spawn(async move {
        while let Some(record) = records.recv().await.transpose()? {
            let mut ledger = state.lock().unwrap();
            ledger.pay(str::from_utf8(record.data())?)?;
            ledger.applied = record.index();
        }
        Ok(())
    });

    for (name, least) in [("audit", i128::MIN), ("large", 1000)] {
        if journal.hold(name).is_none() {
            journal.write(Batch::new().hold_from(name, journal.indexes().start)).await?;
        }
        tasks.spawn(export(journal.clone(), name, store.dir().to_owned(), least));
    }

    let director = Director::new(snapshotter, Triggers::default().period(Duration::from_secs(1)));
    let running = director.clone();
    tasks.spawn(
        async move { Ok(running.run(|dir| ledger.lock().unwrap().clone().save(dir)).await?) },
    );

    let follower = store.replicator(ReplicatorOptions::default()).follower(&address);
    tasks.spawn(async move {
        let connect = || async {
            let (reader, writer) = TcpStream::connect(&address).await?.into_split();
            Ok((reader.compat(), writer.compat_write()))
        };
        follower.run(connect).await;
        Ok(())
    });

    let journal = journal.clone();
    std::thread::spawn(move || take_payments(&journal));
    Ok(director)
}

async fn follow(store: &Store, address: String, tasks: &mut JoinSet<Result<()>>) -> Result<()> {
    let (socket, receiving) = (TcpListener::bind(address).await?, store.clone());
    println!("listening on {}", socket.local_addr()?);
    tasks.spawn(async move {
        loop {
            let (reader, writer) = socket.accept().await?.0.into_split();
            // The leader connects again, and goes on where it was cut.
            if let Err(error) =
                receiving.replicate_from(reader.compat(), writer.compat_write()).await
            {
                println!("lost the leader: {error}");
            }
        }
    });

    let (mut events, store) = (store.listen(), store.clone());
    tasks.spawn(async move {
        while let Some(event) = events.recv().await {
            if let Event::Snapshot(SnapshotEvent::Persisted(_)) = event {
                match store.recover().await {
                    Ok(recovered) => println!("has {:?}", Ledger::load(recovered.snapshot).await?),
                    Err(error) => println!("{error}"),
                }
            }
        }
        Ok(())
    });
    Ok(())
}

pub(crate) async fn run(role: &str, dir: &Path, address: String) -> Result<()> {
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let store = Store::open(dir, Options::default().label("ledger")).await?;
    println!("opened: {}", store.health());
    let mut tasks = JoinSet::new();
    let director = match role {
        "lead" => Some(lead(&store, address, &mut tasks).await?),
        _ => follow(&store, address, &mut tasks).await.map(|()| None)?,
    };
    tokio::select! {
        _ = term.recv() => {}
        _ = int.recv() => {}
        Some(ended) = tasks.join_next() => ended??,
    }
    if let Some(director) = director {
        // So that the next start has little to replay.
        director.snapshot_now().await?;
    }
    tasks.shutdown().await;
    store.close().await?;
    println!("closed");
    Ok(())
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let outcome = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [role, dir, address] if role == "lead" || role == "follow" => {
            run(role, dir.as_ref(), address.clone()).await
        }
        _ => Err("usage: ledger lead|follow DIR FOLLOWER_ADDRESS".into()),
    };
    u8::from(outcome.inspect_err(|error| eprintln!("ledger: {error}")).is_err()).into()
}
