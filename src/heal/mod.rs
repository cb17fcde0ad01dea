//! Healing damaged records from other copies of the log.
//!
//! A `healer` has the sources. One kind is a `peer`, which speaks the `wire` format to another
//! process's `serve`. `keep` heals a running store whenever damage is found.

mod given;
mod healer;
mod keep;
mod peer;
mod serve;
mod wire;

use std::mem::take;
use std::path::Path;

use cairnlog_disk::Lane;
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_journal::JournalSet;
use cairnlog_journal::internal::{
    HealedExt, Healing, JournalExt, JournalSetExt, OptionsExt, heal_closed, heal_closed_set,
};
pub use healer::Healer;
pub use serve::{serve, serve_blocking};

use crate::check::repair_after;
use crate::open::{JOURNAL, exists, no_store};
use crate::parts::Parts;
use crate::{Disk, ErrorKind, Healed, Options, Result, Store, StoreSet};

/// Examines every segment of the store or set in `dir`, and heals what the `healer`'s sources can.
/// It needs no open to succeed, and does not look at snapshots unless it [goes on to
/// repair](Healer::or_repair).
///
/// Damage is not an error: it is in the result. Each damaged segment is replaced in one step by a
/// healed copy, which is durable on return. After a crash, an error or a dropped future, healing
/// again finishes the job. Fails with [`Locked`](ErrorKind::Locked) while a writer has the store
/// open; use [`Store::heal`] then. Readers, and so [`serve`], work meanwhile.
///
/// ```
/// use cairnlog::{Healer, Options, Store};
///
/// # let dir = tempfile::tempdir()?;
/// # let [here, there] = ["here", "there"].map(|name| dir.path().join(name));
/// for replica in [&here, &there] {
///     Store::open_blocking(replica, Options::default())?.journal().append_blocking(b"paid 40")?;
/// }
/// # let segment = here.join("journal/00000000000000000001.seg");
/// # let mut bytes = std::fs::read(&segment)?;
/// # let at = bytes.windows(7).position(|it| it == b"paid 40").unwrap();
/// # bytes[at] ^= 1;
/// # std::fs::write(&segment, bytes)?;
/// // A bit flips in `here`.
/// let healer = Healer::new().copy(&there, Options::default());
/// let healed = cairnlog::heal_blocking(&here, Options::default(), healer)?;
/// assert!(healed.is_sound());
/// assert_eq!(healed.parts()[0].damage().indexes(), Some(1..2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub async fn heal(dir: impl AsRef<Path>, options: Options, healer: Healer<'_>) -> Result<Healed> {
    let dir = dir.as_ref();
    let disk = options.journal.open_disk()?.near(dir).await;
    let (repairs, mut healing) = (healer.or_repair, healer.begin(&disk));
    let is_set = examine(&disk, dir, &options, &mut healing).await;
    let (member, progress) = (healing.member.clone(), healing.progress.clone());
    let (repairs, outline) = (repairs && !healing.is_dry_run, take(&mut healing.outline));
    let (mut healed, is_set) = (healing.finish().await, is_set?);
    if repairs && !healed.is_sound() {
        match repair_after((&healed, outline), (dir, is_set, member.as_deref()), options, progress)
            .await
        {
            Err(error) if error.kind() == ErrorKind::Protected => {}
            repaired => repaired.map(|()| healed.note_repaired())?,
        }
    }
    Ok(healed)
}

/// The blocking twin of [`heal`].
pub fn heal_blocking(
    dir: impl AsRef<Path>,
    options: Options,
    healer: Healer<'_>,
) -> Result<Healed> {
    let disk = options.journal.open_disk()?;
    disk.block_on(heal(dir, options.disk(disk.clone()), healer))
}

/// Says whether it is a set.
async fn examine(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    healing: &mut Healing<'_>,
) -> Result<bool> {
    if options.read_only && !healing.is_dry_run {
        return Err(crate::Error::new(
            ErrorKind::ReadOnly,
            "only a dry run of healing can be read-only",
        ));
    }
    let (of_journal, on, path) =
        (options.journal.clone().disk(disk.clone()), disk.clone(), dir.to_owned());
    let of_set = of_journal.clone();
    let look = move || match JournalSet::exists(&path, &of_set)? {
        true => Ok(true),
        false => match exists(&on, &path) {
            Ok(false) => Err(no_store(&path)),
            // Healing meets it again, unless the whole journal is gone.
            Err(error) if error.damage().is_some_and(|it| it.file() != path.join(JOURNAL)) => {
                Ok(false)
            }
            found => found.map(|_| false),
        },
    };
    match disk.run(Lane::Bulk, look).await? {
        true => heal_closed_set(disk, dir, &of_journal, healing).await.map(|()| true),
        false => heal_closed(disk, &dir.join(JOURNAL), &of_journal, healing).await.map(|()| false),
    }
}

fn forget_healed(parts: &Parts, healed: &Healed) {
    parts.findings().forget_files(healed.sound_files());
    parts.life.changed.notify();
}

impl Store {
    /// Heals the damage that reads and the [scrub](Self::scrub) have found in the journal, as far as
    /// the `healer`'s sources can. For a member, that includes its set's shared journal. Appends and
    /// reads go on meanwhile.
    ///
    /// Each damaged segment is replaced in one step by a healed copy, which is durable on return.
    /// If the future is dropped, the others stay as they were.
    pub async fn heal(&self, healer: Healer<'_>) -> Result<Healed> {
        self.parts.check_writable()?;
        let mut healing = healer.begin(self.parts.disk());
        let (is_dry_run, outcome) =
            (healing.is_dry_run, self.parts.journal.heal(&mut healing).await);
        let healed = healing.finish().await;
        match self.set() {
            _ if is_dry_run => {}
            Some(set) => set.parts().forget_healed(&healed),
            None => forget_healed(&self.parts, &healed),
        }
        outcome.map(|()| healed)
    }

    /// The blocking twin of [`heal`](Self::heal).
    pub fn heal_blocking(&self, healer: Healer<'_>) -> Result<Healed> {
        self.block_on(self.heal(healer))
    }
}

impl crate::set::SetParts {
    fn forget_healed(&self, healed: &Healed) {
        lock(&self.findings).forget_files(healed.sound_files());
        self.members.open().iter().for_each(|member| forget_healed(member, healed));
    }
}

impl StoreSet {
    /// Like [`Store::heal`], for the shared journal and every member. Of a
    /// [member that is named](Healer::member) it examines all segments, so that one which does not
    /// open can be healed while the others run.
    pub async fn heal(&self, healer: Healer<'_>) -> Result<Healed> {
        let set = self.parts();
        let mut healing = healer.begin(set.disk());
        let (is_dry_run, outcome) = (healing.is_dry_run, set.journals.heal(&mut healing).await);
        let healed = healing.finish().await;
        if !is_dry_run {
            set.forget_healed(&healed);
        }
        outcome.map(|()| healed)
    }

    /// The blocking twin of [`heal`](Self::heal).
    pub fn heal_blocking(&self, healer: Healer<'_>) -> Result<Healed> {
        self.parts().disk().block_on(self.heal(healer))
    }
}
