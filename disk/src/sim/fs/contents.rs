//! A file's bytes at three levels: the medium, what is on its way there, and the page cache.
//!
//! The kernel may write a dirty page back at any moment, and does before a direct read, so dirty
//! pages and the device's cache are one level here. A clean page matters only where it differs
//! from what lies beneath it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use super::Moment;
use super::block::{BLOCK, Block, locate, pieces};
use crate::sim::ranges::Ranges;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Buffered,
    Direct,
}

#[derive(Clone)]
struct Version {
    moment: Moment,
    block: Block,
    /// The part of the block that the device is asked to write.
    part: Range<usize>,
    /// `None` for a truncation.
    route: Option<Route>,
}

#[derive(Clone, Default)]
pub(crate) struct Contents {
    medium: BTreeMap<u64, Block>,
    unsynced: BTreeMap<u64, Vec<Version>>,
    /// Clean pages that the device does not have.
    stale: BTreeMap<u64, Block>,
    pub(super) durable_len: u64,
    pub(super) unsynced_lens: Vec<(Moment, u64)>,
    pub(super) allocated: Ranges,
    /// How many syncs have failed. Each open file hears of a failure once.
    pub(crate) failures: u64,
    /// Whether writing bytes that are already there counts, as it does if sectors can be spoiled.
    pub(super) fragile: bool,
}

impl Contents {
    pub(crate) fn len(&self) -> u64 {
        self.unsynced_lens.last().map_or(self.durable_len, |&(_, len)| len)
    }

    fn durable(&self, number: u64) -> &Block {
        self.medium.get(&number).unwrap_or(Block::ZERO)
    }

    fn block(&self, number: u64, route: Route) -> &Block {
        let cached = self.stale.get(&number).filter(|_| route == Route::Buffered);
        let newest = || Some(&self.unsynced.get(&number)?.last()?.block);
        cached.or_else(newest).unwrap_or_else(|| self.durable(number))
    }

    /// The numbers of the blocks from `first` on that may hold more than zeros.
    fn written_from(&self, first: u64) -> BTreeSet<u64> {
        let settled = self.medium.range(first..).chain(self.stale.range(first..));
        let unsynced = self.unsynced.range(first..).map(|(&number, _)| number);
        settled.map(|(&number, _)| number).chain(unsynced).collect()
    }

    /// The blocks that hold more than zeros, as a buffered read sees them.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (u64, &[u8; BLOCK])> {
        let all = self.written_from(0).into_iter().map(|n| (n, self.block(n, Route::Buffered)));
        all.filter(|(_, block)| !block.is_zero()).map(|(number, block)| (number, block.bytes()))
    }

    /// The first `len` bytes, as a buffered read sees them.
    pub(crate) fn to_vec(&self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        for (number, block) in self.blocks() {
            let Some(rest) = bytes.get_mut(number as usize * BLOCK..) else { break };
            let len = rest.len().min(BLOCK);
            rest[..len].copy_from_slice(&block[..len]);
        }
        bytes
    }

    pub(crate) fn read(&self, buf: &mut [u8], offset: u64, route: Route) -> usize {
        let len = self.len().saturating_sub(offset).min(buf.len() as u64) as usize;
        for (number, at, part) in pieces(offset, len) {
            let bytes = &self.block(number, route).bytes()[at..at + part.len()];
            buf[part].copy_from_slice(bytes);
        }
        len
    }

    pub(super) fn write(&mut self, bytes: &[u8], offset: u64, route: Route, moment: Moment) {
        for (number, at, part) in pieces(offset, bytes.len()) {
            let written = if route == Route::Direct { at..at + part.len() } else { 0..BLOCK };
            let block = self.block(number, route).with(at, &bytes[part]);
            self.stale.remove(&number);
            self.push(number, Version { moment, block, part: written, route: Some(route) });
        }
        let end = offset + bytes.len() as u64;
        if end > self.len() {
            self.unsynced_lens.push((moment, end));
        }
    }

    fn push(&mut self, number: u64, version: Version) {
        if self.fragile || !version.block.same(self.block(number, Route::Direct), 0..BLOCK) {
            self.unsynced.entry(number).or_default().push(version);
        }
    }

    pub(super) fn set_len(&mut self, len: u64, moment: Moment) {
        if len < self.len() {
            let (first, keep) = locate(len);
            for number in self.written_from(first) {
                let at = if number == first { keep } else { 0 };
                let block = self.block(number, Route::Direct).cut(at);
                self.push(number, Version { moment, block, part: at..BLOCK, route: None });
                self.stale.entry(number).and_modify(|page| *page = page.cut(at));
            }
            self.allocated.remove(len.div_ceil(BLOCK as u64)..u64::MAX);
        }
        if len != self.len() {
            self.unsynced_lens.push((moment, len));
        }
    }

    /// Makes durable what was written up to `through`.
    pub(crate) fn sync(&mut self, through: Moment) {
        self.sync_within(through, 0..u64::MAX);
    }

    /// The same for the blocks that `range` touches, and for the length if they lie beyond it.
    pub(crate) fn sync_within(&mut self, through: Moment, range: Range<u64>) {
        let blocks = locate(range.start).0..range.end.div_ceil(BLOCK as u64);
        self.unsynced.retain(|&number, versions| {
            if !blocks.contains(&number) {
                return true;
            }
            let covered = versions.partition_point(|version| version.moment <= through);
            match versions.drain(..covered).next_back() {
                Some(newest) if newest.block.is_zero() => _ = self.medium.remove(&number),
                Some(newest) => _ = self.medium.insert(number, newest.block),
                None => {}
            }
            !versions.is_empty()
        });
        if range.end <= self.durable_len {
            return;
        }
        let covered = self.unsynced_lens.partition_point(|&(moment, _)| moment <= through);
        if let Some((_, len)) = self.unsynced_lens.drain(..covered).next_back() {
            self.durable_len = len;
        }
    }

    /// Gives up on all unsynced writes, but for the sectors that `reached` the medium. Pages keep
    /// their bytes and count as clean.
    pub(crate) fn fail_sync(&mut self, sector: usize, mut reached: impl FnMut() -> bool) {
        for (number, mut versions) in mem::take(&mut self.unsynced) {
            let newest = versions.last().expect("no list is left empty").clone();
            // A truncation is a change of metadata, which the next sync still makes durable.
            versions
                .truncate(versions.iter().rposition(|v| v.route.is_none()).map_or(0, |i| i + 1));
            let mut block = versions.last().map_or(self.durable(number), |v| &v.block).clone();
            for at in (0..BLOCK).step_by(sector).filter(|_| reached()) {
                block = block.with(at, &newest.block.bytes()[at..at + sector]);
            }
            if newest.route == Some(Route::Buffered) {
                self.stale.entry(number).or_insert(newest.block);
            }
            if let Some(truncation) = versions.last_mut() {
                truncation.block = block;
                self.unsynced.insert(number, versions);
            } else {
                self.medium.insert(number, block);
            }
        }
    }

    pub(crate) fn drop_clean_pages(&mut self) {
        self.stale.clear();
    }

    /// Flips a bit on the device. If `cached`, the page cache goes on showing the sound byte.
    pub(crate) fn flip(&mut self, offset: u64, bit: u8, cached: bool) {
        let (number, at) = locate(offset);
        if cached {
            self.stale.insert(number, self.block(number, Route::Buffered).clone());
        } else if let Some(page) = self.stale.get_mut(&number) {
            page.edit()[at] ^= 1 << bit;
        }
        self.medium.entry(number).or_default().edit()[at] ^= 1 << bit;
        for version in self.unsynced.get_mut(&number).into_iter().flatten() {
            version.block.edit()[at] ^= 1 << bit;
        }
    }

    /// Tells `each` the offset of every unsynced sector, and its versions from the oldest on.
    pub(super) fn unsynced_sectors(
        &self,
        sector: usize,
        mut each: impl FnMut(u64, Vec<(Moment, Block)>),
    ) {
        for (&number, versions) in &self.unsynced {
            let durable = self.durable(number);
            for at in (0..BLOCK).step_by(sector) {
                let mut found: Vec<(Moment, Block)> = Vec::new();
                for Version { moment, block, part, .. } in versions {
                    let before = found.last().map_or(durable, |(_, block)| block);
                    let rewritten = self.fragile && part.start < at + sector && at < part.end;
                    if rewritten || !block.same(before, at..at + sector) {
                        found.push((*moment, block.clone()));
                    }
                }
                if !found.is_empty() {
                    each(number * BLOCK as u64 + at as u64, found);
                }
            }
        }
    }

    /// The durable bytes from `offset` to the end of their block.
    pub(super) fn medium_mut(&mut self, offset: u64) -> &mut [u8] {
        let (number, at) = locate(offset);
        &mut self.medium.entry(number).or_default().edit()[at..]
    }

    /// Forgets all but the medium, up to the durable length.
    pub(super) fn lose_power(&mut self) {
        self.unsynced.clear();
        self.unsynced_lens.clear();
        self.stale.clear();
        let end = self.durable_len.div_ceil(BLOCK as u64);
        self.medium.split_off(&end);
        self.allocated.remove(end..u64::MAX);
        let (last, keep) = locate(self.durable_len);
        self.medium.entry(last).and_modify(|block| *block = block.cut(keep));
    }
}
