//! Backs a store up continuously, and then restores it to the moment before a mistake.
//!
//! `cargo run --example archive --features backup -- DIR` works in DIR, which must be new or empty.

use std::path::PathBuf;

use cairnlog::backup::{ArchiverOptions, Backups, Point};
use cairnlog::{Options, Store};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: archive DIR")?);
    let store = Store::open(dir.join("data"), Options::default()).await?;

    let backups = Backups::open(dir.join("backups"))?; // or "s3://bucket/data"
    let archiver = backups.archive(&store, ArchiverOptions::default());
    archiver.flush().await?; // says at once if the location cannot be used

    store.journal().append("paid 40").await?;
    let mistake = store.journal().append("refunded everything").await?;
    store.journal().append("paid 2").await?;
    archiver.stop().await?; // sends the rest
    store.close().await?;

    let restored = dir.join("restored");
    backups.restore_to(Point::Index(mistake - 1), &restored, Options::default()).await?;
    let store = Store::open(restored, Options::default()).await?;
    for record in store.journal().read(.., 1 << 20).await? {
        println!("{}: {}", record.index(), str::from_utf8(record.data())?);
    }
    Ok(store.close().await?)
}
