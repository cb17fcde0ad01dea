//! Checks a snapshot's contents a bounded step at a time.

use std::sync::Arc;

use cairnlog_disk::Lane;

use crate::check::{Checked, PAST_THE_CACHE, Scan, check_frame};
use crate::shared::Shared;
use crate::stored::Stored;
use crate::{Result, Snapshot};

/// What opening a file counts as, so that empty files are not free.
const OPEN_COST: u64 = 4096;

/// One pass over one snapshot, reading past the page cache. It reserves the snapshot only during
/// a step, so a slow scrub delays no deletion.
#[derive(Debug)]
pub struct Scrub {
    shared: Arc<Shared>,
    stored: Arc<Stored>,
    cursor: Cursor,
}

#[derive(Debug, Default)]
struct Cursor {
    /// 0 is the manifest, and the files follow.
    next: usize,
    scan: Option<Box<Scan>>,
}

impl Cursor {
    fn advance(&mut self, shared: &Shared, stored: &Arc<Stored>, most: u64) -> Result<Option<u64>> {
        let (mut done, mut buf) = (0, Vec::new());
        while done < most.max(1) {
            if let Some(scan) = &mut self.scan {
                match scan.next(shared, &mut buf)? {
                    Some(block) => done += block.len() as u64,
                    None => self.scan = None,
                }
                continue;
            }
            match self.next.checked_sub(1) {
                None => {
                    check_frame(shared, stored, PAST_THE_CACHE)?;
                    done += stored.manifest.bytes.len() as u64;
                }
                Some(number) if number < stored.manifest.file_count() => {
                    let file = Checked::open(shared, stored, number, PAST_THE_CACHE)?;
                    self.scan = Some(Box::new(Scan::new(file)));
                    done += OPEN_COST;
                }
                Some(_) => break,
            }
            self.next += 1;
        }
        Ok((done > 0).then_some(done))
    }
}

impl Scrub {
    pub(crate) fn new(of: &Snapshot) -> Self {
        Self { shared: of.shared().clone(), stored: of.stored().clone(), cursor: Cursor::default() }
    }

    /// Checks about `most` bytes, rounded up to a block of 1 MiB, and says how many; or none, once
    /// the pass is over or the snapshot has gone. Damage is an error, and is also recorded and
    /// told to listeners. After an error, or a dropped future, the pass starts again.
    pub async fn step(&mut self, most: u64) -> Result<Option<u64>> {
        let mut cursor = std::mem::take(&mut self.cursor);
        let Some(held) = Snapshot::again(&self.shared, &self.stored) else { return Ok(None) };
        let advance = move |shared: &Arc<Shared>| {
            cursor.advance(shared, held.stored(), most).map(|done| (done, cursor))
        };
        let (done, cursor) = self.shared.run(Lane::Bulk, advance).await?;
        self.cursor = cursor;
        Ok(done)
    }
}
