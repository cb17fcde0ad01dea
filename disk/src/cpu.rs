//! Instructions that the journal's hot loops want, and that only `unsafe` code can reach.

#![allow(unsafe_code)]

/// Starts loading `bytes` into the processor's cache. It never faults, so it reads nothing from a
/// disk. It does nothing on processors other than x86-64.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and the instruction accepts any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}

/// The CRC32C of `bytes`, as the `crc32c` crate gives it. That works through fewer than 768 bytes
/// in one chain of dependent instructions, which was most of the cost of reading a small record.
#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() < short::LIMIT
        && is_x86_feature_detected!("sse4.2")
        && is_x86_feature_detected!("pclmulqdq")
    {
        // SAFETY: the processor has just said that it has the instructions.
        return unsafe { short::crc32c(bytes) };
    }
    crc32c::crc32c(bytes)
}

#[cfg(target_arch = "x86_64")]
mod short {
    use std::arch::x86_64::{
        _mm_clmulepi64_si128, _mm_crc32_u8, _mm_crc32_u32, _mm_crc32_u64, _mm_cvtsi64_si128,
        _mm_cvtsi128_si64,
    };

    pub(super) const LIMIT: usize = 768;

    /// What carries a checksum past `n` words of zeros: x^(64n - 33) modulo the polynomial. The
    /// multiplication and the reduction after it supply the other 33.
    const PAST: [u32; LIMIT / 8] = {
        let (mut table, mut power, mut exponent) = ([0; LIMIT / 8], 1u32 << 31, 0);
        while (exponent + 33) / 64 < table.len() {
            if (exponent + 33) % 64 == 0 {
                table[(exponent + 33) / 64] = power;
            }
            power = (power >> 1) ^ ((power & 1) * 0x82f6_3b78);
            exponent += 1;
        }
        table
    };

    /// Runs three chains side by side, a third of the words each, and joins them.
    #[target_feature(enable = "sse4.2,pclmulqdq")]
    pub(super) fn crc32c(bytes: &[u8]) -> u32 {
        let step = |crc, word: &[u8; 8]| _mm_crc32_u64(crc, u64::from_le_bytes(*word));
        let carry = |crc: u64, words: usize| {
            let [crc, past] = [crc as i64, PAST[words].into()].map(|x| _mm_cvtsi64_si128(x));
            _mm_cvtsi128_si64(_mm_clmulepi64_si128::<0>(crc, past)) as u64
        };
        let ((mut words, rest), mut crc) = (bytes.as_chunks(), u64::from(u32::MAX));
        if let third @ 4.. = words.len() / 3 {
            let (mut first, mut second, mut last) = (crc, 0, 0);
            for ((a, b), c) in words.iter().zip(&words[third..2 * third]).zip(&words[2 * third..]) {
                (first, second, last) = (step(first, a), step(second, b), step(last, c));
            }
            crc = _mm_crc32_u64(0, carry(first, 2 * third) ^ carry(second, third)) ^ last;
            words = &words[3 * third..];
        }
        let mut crc = words.iter().fold(crc, step) as u32;
        let (half, rest) = rest.as_chunks();
        if let [half] = half {
            crc = _mm_crc32_u32(crc, u32::from_le_bytes(*half));
        }
        !rest.iter().fold(crc, |crc, &byte| _mm_crc32_u8(crc, byte))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_checksum_is_crc32c_at_every_length_and_alignment() {
        assert_eq!(super::crc32c(b"123456789"), 0xe306_9283);
        let mut bytes = [0; 800];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for (start, end) in (0..8).flat_map(|start| (start..800).map(move |end| (start, end))) {
            assert_eq!(super::crc32c(&bytes[start..end]), crc32c::crc32c(&bytes[start..end]));
        }
    }
}
