//! The size of the ring buffer, and the fill levels at which the probes change how they write to
//! it.

/// The smallest ring that is whole pages on every supported kernel: arm64 has 64 KiB pages.
pub const MIN_BYTES: u32 = 64 * 1024;
pub const MAX_BYTES: u32 = 1024 * 1024 * 1024;

/// The size that the kernel accepts for a request: a power of two, and whole pages.
pub fn size_for(requested: u32, page_size: u32) -> u32 {
    requested.clamp(MIN_BYTES, MAX_BYTES).max(page_size).next_power_of_two()
}

/// The fill at which a writer wakes the reader. Below it the reader's timer does the work: a
/// wake-up for each event would cost the workload more than the probe itself.
#[inline(always)]
pub const fn wake_fill(size: u64) -> u64 {
    size / 4
}

/// The fill above which calls are summed in the spill map instead of written to the ring. The last
/// quarter is reserved for stateful calls such as allocations and frees, and the last sixteenth for
/// lifecycle events such as exits.
#[inline(always)]
pub const fn spill_fill(size: u64, is_stateful: bool) -> u64 {
    size - if is_stateful { size / 16 } else { size / 4 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_suits_every_page_size() {
        for page in [4096, 16384, 65536] {
            for requested in [0, 4096, 65536, 65537, 3_000_000, u32::MAX] {
                let size = size_for(requested, page);
                assert!(size.is_power_of_two() && size >= 65536 && size.is_multiple_of(page));
                assert!(size >= requested.min(MAX_BYTES));
            }
        }
    }
}
