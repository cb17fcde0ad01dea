//! Reads every segment that is needed, oldest first, and tells the ledger what it finds.

use std::path::{Path, PathBuf};

use cairnlog_base::internal::{DamageExt, LockFile, ProgressExt};
use cairnlog_base::{Damage, Progress, Result};
use cairnlog_disk::Disk;

use super::frames::Frames;
use super::ledger::Ledger;
use super::plan::Checked;
use super::survey::{FOREIGN, Survey, read_watermark};
use crate::format::frame::{self, HEADER, SALT_AT};
use crate::format::header::{self, Link};
use crate::format::name::Name;
use crate::format::watermark::Watermark;
use crate::format::{BLOCK, Found, Salt, Seq, block_end};
use crate::log::State;
use crate::options::Options;
use crate::recovery::check_identity;
use crate::segment::Scanner;

/// How far behind a lost header its segment's first frame is looked for.
const LONGEST_HEADER: u32 = 256 << 10;

pub(super) struct Sweep {
    disk: Disk,
    dir: PathBuf,
    progress: Progress,
    /// Let go of as the sweep moves on.
    pins: Option<LockFile>,
    survey: Survey,
    ledger: Ledger,
    /// The segment that is read next.
    next: Seq,
    bytes: u64,
    /// Whether the ledger has the state at the end of the segment before.
    level: bool,
}

impl Sweep {
    /// Blocks.
    pub(super) fn begin(
        disk: Disk,
        dir: &Path,
        options: &Options,
        pins: Option<LockFile>,
        progress: Progress,
    ) -> Result<Self> {
        Ok(Self::over(Survey::take(&disk, dir)?, disk, dir, options, pins, progress))
    }

    pub(super) fn over(
        mut survey: Survey,
        disk: Disk,
        dir: &Path,
        options: &Options,
        pins: Option<LockFile>,
        progress: Progress,
    ) -> Self {
        let mut ledger = Ledger::new(options);
        survey.watermark_damage.drain(..).for_each(|damage| _ = ledger.note(None, damage));
        let bytes = survey.files.range(survey.first..).map(|(_, (len, _))| len).sum();
        progress.expect(bytes);
        let (dir, next) = (dir.to_owned(), survey.first);
        // A member's first segment need not start with a new journal's state.
        let level = next == Seq(1) && survey.last_link.is_none();
        Self { disk, dir, progress, pins, survey, ledger, next, bytes, level }
    }

    pub(super) fn is_done(&self) -> bool {
        self.next > self.survey.last
    }

    /// Reads one segment. Blocks.
    pub(super) fn step(&mut self) -> Result<()> {
        let seq = self.next;
        self.pins.as_ref().map_or(Ok(()), |pins| pins.unlock(0..seq.0))?;
        // A listing can miss a file that is renamed meanwhile, so the name is tried anyway.
        self.next = match Scanner::open_to_check(&self.disk, &Name::Segment(seq).within(&self.dir))?
        {
            Some(scanner) => self.segment(seq, scanner).map(|()| seq.next())?,
            None => self.missing(seq),
        };
        Ok(())
    }

    /// Gives what it has found, unless it is another journal than `options` name. Blocks.
    pub(super) fn finish(mut self, options: &Options) -> Result<Checked> {
        self.ledger.finish();
        let checked = Checked::new(self.ledger, self.bytes, &self.dir);
        let identity = checked.state().map(|state| &state.named.identity);
        identity.map_or(Ok(()), |identity| check_identity(&self.dir, options, identity))?;
        Ok(checked)
    }

    /// What it has found so far, and the size of the files.
    pub(super) fn into_ledger(self) -> (Ledger, u64) {
        (self.ledger, self.bytes)
    }

    fn watermark_in(&self, seq: Seq) -> Option<Watermark> {
        self.survey.watermark.filter(|mark| mark.place.segment == seq)
    }

    /// How the next segment says that segment `seq` ends.
    fn link(&self, seq: Seq) -> Option<Link> {
        let of_last = self.survey.last_link.filter(|_| seq == self.survey.last);
        of_last.or_else(|| self.survey.header(seq.next()).map(|header| header.previous))
    }

    /// Notes the run of missing files that starts at `seq`, and returns the segment after it.
    fn missing(&mut self, seq: Seq) -> Seq {
        let listed = self.survey.files.range(seq.next()..).next().map(|(&seq, _)| seq);
        let until = listed.unwrap_or(self.survey.last.next());
        let cause = match until.0 - seq.0 - 1 {
            0 => "the file is missing".to_owned(),
            more => format!("the file is missing, and so are the {more} after it"),
        };
        let damage = Damage::new(Name::Segment(seq).within(&self.dir), 0, cause);
        let number = self.ledger.note(Some(until.previous()), damage);
        if until != seq.next() {
            self.ledger.gap(number, u64::MAX);
        }
        self.lose(until.previous(), number);
        until
    }

    /// Notes that nothing of segment `seq` can be read.
    fn lose(&mut self, seq: Seq, number: usize) {
        let level = std::mem::take(&mut self.level);
        let at_the_end = seq == self.survey.last;
        let Some(mark) = self.survey.watermark.filter(|_| at_the_end) else {
            return self.ledger.gap(number, self.link(seq).map_or(u64::MAX, |l| l.end.into()));
        };
        if mark.place.segment == seq && (mark.place.offset > 0 || !level) {
            self.ledger.gap(number, mark.place.offset.into());
            self.ledger.reach_watermark(mark.next_index, mark.cuts);
        }
        if !mark.clean {
            self.ledger.unknown_end(number);
        }
        self.ledger.place(number);
    }

    fn segment(&mut self, seq: Seq, mut scanner: Scanner) -> Result<()> {
        let (first_damage, link) = (self.ledger.damage.len(), self.link(seq));
        let Some((salt, start)) = self.check_header(seq, &mut scanner)? else {
            self.progress.advance(scanner.len());
            return Ok(());
        };
        let watermark = self.watermark_in(seq);
        let mut frames = Frames {
            scanner: &mut scanner,
            ledger: &mut self.ledger,
            progress: &self.progress,
            seq,
            salt,
            first_damage,
            watermark,
        };
        let end = frames.scan(start, link.map(|link| link.end))?;
        let closed = watermark.is_some_and(|mark| mark.clean && mark.place.offset == end);
        let sealed = seq < self.survey.last;
        let footer = frames.scanner.footer(Link { salt, end })?;
        self.level = link.is_some() || matches!(footer, Found::Sound(_));
        let flaw = match footer {
            Found::Sound((summary, index)) => {
                frames.settle(summary, &index.marks, end).map(|()| None)?
            }
            Found::Flawed(flaw) => Some(scanner.damage(block_end(end), flaw)?),
        };
        let next = self.ledger.state.next;
        // A writer that has opened the journal since may have written over the last footer.
        let is_still_closed = || {
            let now = read_watermark(&self.disk, &self.dir)?;
            Result::<_>::Ok(now.is_some_and(|(now, _)| now == watermark))
        };
        if let Some(damage) = flaw
            && end > start
            && (sealed || closed && is_still_closed()?)
        {
            self.ledger.note(Some(seq), damage.affecting(next..next));
        }
        let open_ended = !sealed && !closed && link.is_none();
        if let Some(damage) = scanner.take_unreadable() {
            let number = self.ledger.note(Some(seq), damage.affecting(next..next));
            if open_ended {
                self.ledger.unknown_end(number);
            }
        }
        if open_ended && self.survey.watermark.is_none() && !self.level {
            // Only the watermark could have told a torn write from damage.
            let is_cut = u64::from(end) + HEADER as u64 > scanner.len();
            let begun = is_cut || scanner.frame_was_begun(salt, end)?;
            if begun || scanner.find_frame(salt, end..u32::MAX)?.is_some() {
                let cause = "the last commit is incomplete, and may have been durable";
                let damage = Damage::new(scanner.path(), end.into(), cause).affecting(next..next);
                let number = self.ledger.note(Some(seq), damage);
                self.ledger.unknown_end(number);
            }
        }
        self.progress.advance(scanner.len().saturating_sub((end - start).into()));
        Ok(())
    }

    /// Checks the header. Returns the salt and the offset of the first frame, if they are known.
    fn check_header(&mut self, seq: Seq, scanner: &mut Scanner) -> Result<Option<(Salt, u32)>> {
        let link = self.link(seq);
        let (damage, frames) = match scanner.header()? {
            Found::Sound(header) => {
                let stranger = if header.journal != self.survey.journal {
                    Some(FOREIGN.to_owned())
                } else if header.seq != seq {
                    Some(format!("it holds segment {}", header.seq.0))
                } else {
                    let other = link.filter(|link| link.salt != header.salt);
                    other.map(|_| "it is not the one that the next follows".to_owned())
                };
                let frames = Some((header.salt, header.start()));
                match (stranger, scanner.state(&header)?) {
                    (Some(cause), _) => (Damage::new(scanner.path(), 0, cause), None),
                    (None, Found::Flawed(flaw)) => {
                        (scanner.damage(header::FIXED as u64, flaw)?, frames)
                    }
                    (None, Found::Sound(state)) => {
                        self.restate(seq, scanner, state.into());
                        return Ok(frames);
                    }
                }
            }
            Found::Flawed(flaw) => {
                let salt = match link {
                    Some(link) => Some(link.salt),
                    None => self.guess_salt(seq, scanner)?,
                };
                (scanner.damage(0, flaw)?, salt.map(|salt| (salt, BLOCK as u32)))
            }
        };
        let number = self.ledger.note(Some(seq), damage);
        match frames {
            None => self.lose(seq, number),
            Some(_) if !self.level => self.ledger.gap(number, u64::MAX),
            Some(_) => {}
        }
        self.ledger.place(number);
        Ok(frames)
    }

    /// Takes the state from a sound header.
    fn restate(&mut self, seq: Seq, scanner: &Scanner, state: State) {
        let (known, next) = (&self.ledger.state, state.next);
        let exact = seq > self.survey.first && self.ledger.stale.is_none();
        if exact && (known.next, known.cuts) != (next, state.cuts) {
            let damage = Damage::new(scanner.path(), 0, "it does not follow the segment before it");
            let number = self.ledger.note(Some(seq), damage);
            self.ledger.gap(number, u64::MAX);
        }
        self.ledger.restate(state);
    }

    /// The salt of the first frame, unless that may be left from an earlier life of the file.
    fn guess_salt(&self, seq: Seq, scanner: &mut Scanner) -> Result<Option<Salt>> {
        let written = self.watermark_in(seq).map_or(0, |mark| mark.place.offset);
        let remains = scanner.read(0..header::FIXED as u64)?.to_vec();
        for offset in (BLOCK as u32..=LONGEST_HEADER).step_by(BLOCK) {
            let bytes = scanner.read(offset.into()..u64::from(offset) + HEADER as u64)?;
            let Some(&salt) = bytes.get(SALT_AT..).and_then(<[u8]>::first_chunk) else { break };
            let ours = offset < written || memchr::memmem::find(&remains, &salt).is_some();
            let salt = Salt(u64::from_le_bytes(salt));
            if ours && frame::Header::parse(bytes, salt, offset).is_some() {
                return Ok(Some(salt));
            }
        }
        Ok(None)
    }
}
