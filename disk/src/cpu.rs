//! An instruction that the journal's hot loops want, and that only `unsafe` code can reach.

#![allow(unsafe_code)]

/// Starts loading `items` into the processor's cache. It never faults, so it reads nothing from a
/// disk. It does nothing on processors other than x86-64.
#[inline]
pub fn prefetch<T>(items: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in (0..size_of_val(items)).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and the instruction accepts any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().cast::<i8>().wrapping_add(line)) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = items;
}
