//! Healing a node's log before Raft starts on it.

use std::future;
use std::path::Path;
use std::time::Duration;

use cairnlog::internal::{ErrorExt, disk_of};
use cairnlog::{Error, ErrorKind, Healed, Healer, Options, Result, Unhealed};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Checks the whole log of the store or set in `dir`, and heals any damage from the node's peers.
/// Call it before opening, while the node already [serves](cairnlog::serve) them. When it succeeds,
/// the node has its vote and every entry, and starts under its own id. A new directory is sound.
///
/// `connect` gives the peers that can be reached now, and is called only if records are needed. Its
/// healer is never run dry. Where the peers have compacted the records, the log drops them too, and
/// the adapters then ask for a snapshot with [`ErrorKind::NeedsSnapshot`].
///
/// It logs what is lacking, and tries again for as long as a peer may yet have it. Dropping the
/// future does no harm. It fails with [`ErrorKind::Damaged`] where no peer can help, as when a vote
/// may be lost.
pub async fn heal<'a, F: Future<Output = Healer<'a>>>(
    dir: impl AsRef<Path>,
    options: Options,
    mut connect: impl FnMut() -> F,
) -> Result<Healed> {
    let (dir, disk, mut pause) = (dir.as_ref(), disk_of(&options)?, FIRST_PAUSE);
    let options = options.disk(disk.clone());
    match cairnlog::heal(dir, options.clone(), Healer::new()).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Healed::default()),
        Ok(healed) if !healed.is_sound() => {}
        sound_or_failed => return sound_or_failed,
    }
    loop {
        // After a dry run the node would start on its damage.
        let healer = connect().await.dry_run(false).or_repair(true);
        match cairnlog::heal(dir, options.clone(), healer).await {
            Ok(healed) if healed.is_sound() => return Ok(healed),
            Ok(healed) => may_yet_heal(&healed)?,
            // A peer that is being served is among the readers.
            Err(error) if error.kind() == ErrorKind::Locked && pause < LONGEST_PAUSE => {}
            Err(error) => return Err(error),
        }
        // At random, since two nodes may be in each other's way.
        disk.delay(pause / 2 + pause / 256 * (disk.random() % 256) as u32).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// The blocking twin of [`heal`].
pub fn heal_blocking<'a>(
    dir: impl AsRef<Path>,
    options: Options,
    mut connect: impl FnMut() -> Healer<'a>,
) -> Result<Healed> {
    let disk = disk_of(&options)?;
    disk.block_on(heal(dir, options.disk(disk.clone()), || future::ready(connect())))
}

fn may_yet_heal(healed: &Healed) -> Result<()> {
    use Unhealed::{MayHaveChangedValues, MayHaveTruncated, Mismatch, NeedsRepair};
    for (number, error) in healed.source_errors() {
        tracing::warn!(peer = number, %error, "a peer has failed");
    }
    let left = || healed.left().iter().filter_map(|part| Some((part.damage(), part.why_left()?)));
    let is_final =
        |why| matches!(why, MayHaveChangedValues | MayHaveTruncated | Mismatch | NeedsRepair);
    if let Some((damage, why)) = left().find(|&(_, why)| is_final(why)) {
        return Err(
            Error::from(damage.clone()).wrap(ErrorKind::Damaged, format!("cannot heal, as {why}"))
        );
    }
    left().take(1).for_each(|(damage, why)| tracing::warn!(%damage, "cannot heal yet: {why}"));
    Ok(())
}
