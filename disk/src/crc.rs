//! CRC32C as the `crc32c` crate gives it, but faster where the processor allows.
//!
//! That crate works through fewer than 768 bytes in one chain of dependent instructions, and uses no
//! vectors for more. Either was most of the cost of a record.

#![allow(unsafe_code)]

/// The CRC32C of `bytes`.
#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc32c_append(0, bytes)
}

/// The CRC32C of some bytes that have `crc`, and then `bytes`.
#[inline]
pub fn crc32c_append(crc: u32, bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() >= x86::WIDE && x86::can_fold() {
        // SAFETY: the processor has just said that it has the instructions.
        return !unsafe { x86::folded(!crc, bytes) };
    } else if bytes.len() < x86::SHORT && x86::can_chain() {
        // SAFETY: likewise.
        return !unsafe { x86::chained(!crc, bytes) };
    }
    crc32c::crc32c_append(crc, bytes)
}

/// The CRC32C of each. Short ones are done side by side, which needs no joining of chains.
#[inline]
pub fn crc32c_of_three(all: [&[u8]; 3]) -> [u32; 3] {
    #[cfg(target_arch = "x86_64")]
    if all.iter().all(|bytes| bytes.len() < 2 * x86::WIDE) && x86::can_chain() {
        // SAFETY: the processor has just said that it has the instructions.
        return unsafe { x86::side_by_side(all) };
    }
    all.map(crc32c)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// What [`chained`] takes less than.
    pub(super) const SHORT: usize = 768;
    /// What [`folded`] takes at least.
    pub(super) const WIDE: usize = 256;

    /// x^`exponent` modulo the polynomial.
    const fn power(mut exponent: usize) -> u32 {
        let mut power = 1u32 << 31;
        while exponent > 0 {
            (power, exponent) = ((power >> 1) ^ ((power & 1) * 0x82f6_3b78), exponent - 1);
        }
        power
    }

    /// What carries a checksum past `n` words of zeros: x^(64n - 33). The multiplication and the
    /// reduction after it supply the other 33.
    const PAST: [u32; SHORT / 8] = {
        let (mut table, mut words) = ([0; SHORT / 8], 1);
        while words < table.len() {
            table[words] = power(64 * words - 33);
            words += 1;
        }
        table
    };

    #[inline]
    pub(super) fn can_chain() -> bool {
        is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("pclmulqdq")
    }

    #[inline]
    pub(super) fn can_fold() -> bool {
        is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("vpclmulqdq") && can_chain()
    }

    /// Runs three chains side by side, a third of the words each, and joins them.
    #[target_feature(enable = "sse4.2,pclmulqdq")]
    pub(super) fn chained(crc: u32, bytes: &[u8]) -> u32 {
        let carry = |crc: u64, words: usize| {
            let [crc, past] = [crc as i64, PAST[words].into()].map(|x| _mm_cvtsi64_si128(x));
            _mm_cvtsi128_si64(_mm_clmulepi64_si128::<0>(crc, past)) as u64
        };
        let (words, _) = bytes.as_chunks();
        let third @ 4.. = words.len() / 3 else { return one_chain(crc, bytes) };
        let (mut first, mut second, mut last) = (crc.into(), 0, 0);
        for ((a, b), c) in words.iter().zip(&words[third..2 * third]).zip(&words[2 * third..]) {
            (first, second, last) = (step(first, a), step(second, b), step(last, c));
        }
        let crc = _mm_crc32_u64(0, carry(first, 2 * third) ^ carry(second, third)) ^ last;
        one_chain(crc as u32, &bytes[3 * third * 8..])
    }

    #[target_feature(enable = "sse4.2")]
    pub(super) fn side_by_side([a, b, c]: [&[u8]; 3]) -> [u32; 3] {
        let shared = a.len().min(b.len()).min(c.len()) / 8 * 8;
        let words = |bytes| <[u8]>::as_chunks(<[u8]>::split_at(bytes, shared).0).0;
        let [mut first, mut second, mut last] = [u32::MAX.into(); 3];
        for ((a, b), c) in words(a).iter().zip(words(b)).zip(words(c)) {
            (first, second, last) = (step(first, a), step(second, b), step(last, c));
        }
        let end = |crc: u64, bytes: &[u8]| !one_chain(crc as u32, &bytes[shared..]);
        [end(first, a), end(second, b), end(last, c)]
    }

    #[inline]
    #[target_feature(enable = "sse4.2")]
    fn step(crc: u64, word: &[u8; 8]) -> u64 {
        _mm_crc32_u64(crc, u64::from_le_bytes(*word))
    }

    #[inline]
    #[target_feature(enable = "sse4.2")]
    fn one_chain(crc: u32, bytes: &[u8]) -> u32 {
        let (words, rest) = bytes.as_chunks();
        let mut crc = words.iter().fold(crc.into(), |crc, word| step(crc, word)) as u32;
        let (half, rest) = rest.as_chunks();
        if let [half] = half {
            crc = _mm_crc32_u32(crc, u32::from_le_bytes(*half));
        }
        rest.iter().fold(crc, |crc, &byte| _mm_crc32_u8(crc, byte))
    }

    /// Multiplies earlier bytes so that they can be added to later ones without changing the
    /// checksum, four vectors side by side, until 16 bytes are left to stand for all.
    #[target_feature(enable = "avx512f,vpclmulqdq,sse4.2,pclmulqdq")]
    pub(super) fn folded(crc: u32, bytes: &[u8]) -> u32 {
        // SAFETY: the load takes 64 bytes at any address.
        let load = |vector: &[u8; 64]| unsafe { _mm512_loadu_si512(vector.as_ptr().cast()) };
        // What moves both words of a lane on by so many bytes.
        let by = |n: usize| _mm_set_epi64x(PAST[n / 8].into(), PAST[n / 8 + 1].into());
        let fold = |earlier, bytes: usize, later| {
            let by = _mm512_broadcast_i32x4(by(bytes));
            let low = _mm512_clmulepi64_epi128::<0>(earlier, by);
            let high = _mm512_clmulepi64_epi128::<0x11>(earlier, by);
            _mm512_ternarylogic_epi64::<0x96>(low, high, later)
        };
        let fold_lane = |earlier, bytes: usize, later| {
            let low = _mm_clmulepi64_si128::<0>(earlier, by(bytes));
            _mm_xor_si128(
                _mm_xor_si128(low, later),
                _mm_clmulepi64_si128::<0x11>(earlier, by(bytes)),
            )
        };
        let (vectors, rest) = bytes.as_chunks();
        let ([first, rounds @ ..], vectors) = vectors.as_chunks::<4>() else {
            return one_chain(crc, bytes);
        };
        let [mut a, mut b, mut c, mut d] = [0, 1, 2, 3].map(|n| load(&first[n]));
        a = _mm512_xor_si512(a, _mm512_zextsi128_si512(_mm_cvtsi32_si128(crc as i32)));
        for [e, f, g, h] in rounds {
            (a, b) = (fold(a, WIDE, load(e)), fold(b, WIDE, load(f)));
            (c, d) = (fold(c, WIDE, load(g)), fold(d, WIDE, load(h)));
        }
        let mut all = fold(a, 192, fold(b, 128, fold(c, 64, d)));
        for vector in vectors {
            all = fold(all, 64, load(vector));
        }
        let (a, b) = (_mm512_extracti32x4_epi32::<0>(all), _mm512_extracti32x4_epi32::<1>(all));
        let (c, d) = (_mm512_extracti32x4_epi32::<2>(all), _mm512_extracti32x4_epi32::<3>(all));
        let lane = fold_lane(a, 48, fold_lane(b, 32, fold_lane(c, 16, d)));
        let (low, high) = (_mm_cvtsi128_si64(lane) as u64, _mm_extract_epi64::<1>(lane) as u64);
        one_chain(_mm_crc32_u64(_mm_crc32_u64(0, low), high) as u32, rest)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn three_of_any_lengths_have_their_own_checksums() {
        let (mut bytes, mut rng) = ([0; 700], fastrand::Rng::with_seed(1));
        rng.fill(&mut bytes);
        for _ in 0..2000 {
            let all = [(); 3].map(|()| &bytes[rng.usize(..100)..][..rng.usize(..600)]);
            assert_eq!(super::crc32c_of_three(all), all.map(crc32c::crc32c));
        }
    }

    #[test]
    fn the_checksum_is_crc32c_at_every_length_and_alignment() {
        assert_eq!(super::crc32c(b"123456789"), 0xe306_9283);
        let mut bytes = [0; 1300];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for (start, end) in (0..8).flat_map(|start| (start..1300).map(move |end| (start, end))) {
            let (before, part) = (crc32c::crc32c(&bytes[..start]), &bytes[start..end]);
            let expected = crc32c::crc32c(&bytes[..end]);
            assert_eq!(super::crc32c_append(before, part), expected);
            #[cfg(target_arch = "x86_64")]
            if part.len() < super::x86::SHORT && super::x86::can_chain() {
                // SAFETY: the processor has the instructions, though it may have better ones too.
                assert_eq!(!unsafe { super::x86::chained(!before, part) }, expected);
            }
        }
    }
}
