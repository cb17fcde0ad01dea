//! An instruction that the journal's hot loops want, and that only `unsafe` code can reach.

#![allow(unsafe_code)]

const LINE: usize = 64;

/// Starts loading `items` into the processor's cache. It never faults, so it reads nothing from a
/// disk. It does nothing on processors other than x86-64.
#[inline]
pub fn prefetch<T>(items: &[T]) {
    for offset in (0..size_of_val(items)).step_by(LINE) {
        prefetch_line(items.as_ptr().cast::<i8>().wrapping_add(offset));
    }
}

/// The same for the `last` item of a list, and the place where another would follow it.
#[inline]
pub fn prefetch_next<T>(last: Option<&T>) {
    if let Some(last) = last.map(std::ptr::from_ref) {
        prefetch_line(last.cast());
        prefetch_line(last.wrapping_add(2).cast());
    }
}

#[inline]
fn prefetch_line(address: *const i8) {
    // SAFETY: every x86-64 processor has SSE, and the instruction accepts any address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
