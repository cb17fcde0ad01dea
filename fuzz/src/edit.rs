//! A fuzzer's bytes as edits to a sound file, so that no time goes on guessing its format.

const EXTREMES: [u64; 8] = [0, 1, 4096, (1 << 31) - 1, (1 << 32) - 1, 1 << 60, !1, !0];

/// The unread part of a fuzzer's input. Past its end it gives zeros.
pub(crate) struct Script<'a>(pub(crate) &'a [u8]);

impl<'a> Script<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn bytes(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }

    fn place(&mut self, places: &[usize]) -> usize {
        let number = u16::from_le_bytes([self.byte(), self.byte()]);
        places[usize::from(number) % places.len()]
    }

    /// Makes one edit to `file`, at one of `places`.
    pub(crate) fn edit(&mut self, file: &mut Vec<u8>, places: &[usize]) {
        let (at, how) = (self.place(places).min(file.len()), self.byte());
        let size = usize::from(how >> 3);
        let new = match how & 7 {
            0 | 1 => self.bytes(size + 1).to_vec(),
            2 | 3 => vec![file.get(at).unwrap_or(&0).wrapping_add(size as u8).wrapping_sub(16)],
            4 => EXTREMES[size % 8].to_le_bytes()[..if size < 16 { 8 } else { 4 }].to_vec(),
            5 => file.iter().skip(self.place(places)).take(2 * size + 1).copied().collect(),
            6 => return drop(file.splice(at..at, self.bytes(size + 1).iter().copied())),
            _ if size == 0 => return file.truncate(at),
            _ => return drop(file.drain(at..file.len().min(at + size))),
        };
        file.iter_mut().skip(at).zip(new).for_each(|(old, new)| *old = new);
    }

    /// Spends the rest of the script on `file`.
    pub(crate) fn edit_all(mut self, file: &mut Vec<u8>) {
        let places = places(file);
        while !self.is_empty() {
            self.edit(file, &places);
        }
    }
}

/// The offsets of `file` that are not deep in a run of zeros.
pub(crate) fn places(file: &[u8]) -> Vec<usize> {
    let (mut places, mut next) = (Vec::new(), 0);
    for (at, _) in file.iter().enumerate().filter(|&(_, &byte)| byte != 0) {
        places.extend(next.max(at.saturating_sub(8))..at + 16);
        next = at + 16;
    }
    places
}
