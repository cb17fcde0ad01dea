//! Keeps the second copy of the small state close behind the log. It is saved with the watermark.

use cairnlog_disk::File;

use super::Client;
use crate::format::Place;
use crate::format::second_copy::{Annex, Area, MAX_INLINE};
use crate::format::watermark;

/// An area is begun anew once it is this much longer than four times what it began with.
const SLACK: u32 = 64 << 10;

/// The fields of a copy, as the log has them at one moment.
#[derive(Debug)]
pub(crate) struct Capture {
    /// They are true once the log is durable up to here.
    pub(crate) through: Place,
    pub(crate) fields: Vec<u8>,
    /// Otherwise they only add to those of the captures before.
    pub(crate) is_whole: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Copies {
    /// It waits for its frames to be durable.
    pending: Option<Capture>,
    /// The area that has all captures so far, and the length that it began with.
    area: Option<(Area, u32)>,
}

/// A capture that is to be saved, with the area that it may be added to.
#[derive(Debug)]
pub(crate) struct Due(Capture, Option<(Area, u32)>);

impl Copies {
    /// What a watermark at `durable` is to save. Unless it is [saved](Self::save), the next capture
    /// is a whole one.
    pub(super) fn next(&mut self, durable: Place, client: &dyn Client) -> Option<Due> {
        let mut ready = self.pending.take_if(|it| it.through <= durable);
        let has_room = |(area, began): (Area, u32)| area.len / 4 < began + SLACK / 4;
        if self.pending.is_none() {
            match (client.capture(!self.area.is_some_and(has_room)), &mut ready) {
                (Some(new), _) if new.through > durable => self.pending = Some(new),
                (Some(new), Some(earlier)) if !new.is_whole => earlier.fields.extend(new.fields),
                (new, _) => ready = new.or(ready),
            }
        }
        ready.map(|capture| Due(capture, self.area.take()))
    }

    /// Gives the annex for `due`, having written what does not fit in it. What the annex that is
    /// `kept` leads to stays as it is. Blocks, and does not sync.
    pub(super) fn save(
        &mut self,
        due: Due,
        file: &dyn File,
        kept: Option<&Annex>,
    ) -> Option<Annex> {
        let Due(Capture { fields, is_whole, .. }, area) = due;
        let (before, began) = match (is_whole, kept) {
            (false, _) => area?,
            (true, _) if fields.len() <= MAX_INLINE => return Some(Annex::Inline(fields)),
            (true, kept) => {
                let (start, len) = (watermark::LEN as u64, fields.len() as u32);
                let offset = match kept {
                    Some(Annex::Behind(kept)) if kept.offset < start + u64::from(len) => {
                        kept.range().end.max(start)
                    }
                    _ => start,
                };
                (Area { offset, ..Area::default() }, len)
            }
        };
        // As on a full disk, which must not stop the journal.
        if let Err(error) = file.write_all_at(&fields, before.range().end) {
            tracing::warn!(%error, "cannot save the second copy of the named values for now");
            return None;
        }
        let area = before.extended(&fields);
        self.area = Some((area, began));
        Some(Annex::Behind(area))
    }
}
