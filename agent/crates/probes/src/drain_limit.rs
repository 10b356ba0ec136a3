//! Decides when a read of the ring ends. Writers can keep it from ever being empty.

/// The clock is read once for this many records.
const RECORDS_PER_CLOCK_READ: u32 = 64;
/// The kernel puts this much before each record.
const HEADER_BYTES: usize = 8;

/// Why a read of the ring ended. A later variant leaves more unread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DrainEnd {
    #[default]
    Empty,
    /// All that the ring held at the start has been read. Newer events may be left.
    CaughtUp,
    /// Events from before the start may be left.
    OutOfTime,
}

pub struct DrainProgress {
    ring_bytes: u64,
    /// This grows by the size of each record, and by the ring's whenever that is found empty.
    position: u64,
}

impl DrainProgress {
    pub fn new(ring_bytes: u32) -> Self {
        Self { ring_bytes: ring_bytes.into(), position: 0 }
    }

    /// The position by which all that is in the ring now will have been read.
    pub fn mark(&self) -> u64 {
        self.position + self.ring_bytes
    }

    pub fn has_passed(&self, mark: u64) -> bool {
        self.position >= mark
    }

    /// `take_record` returns the length of the record that it took, or `None` if there was none.
    #[inline(always)]
    pub fn read(
        &mut self,
        mut take_record: impl FnMut() -> Option<usize>,
        is_out_of_time: impl Fn() -> bool,
    ) -> DrainEnd {
        let mark = self.mark();
        loop {
            for _ in 0..RECORDS_PER_CLOCK_READ {
                let Some(length) = take_record() else {
                    self.position = self.mark();
                    return DrainEnd::Empty;
                };
                self.position += (HEADER_BYTES + length) as u64;
            }
            if self.has_passed(mark) {
                return DrainEnd::CaughtUp;
            }
            if is_out_of_time() {
                return DrainEnd::OutOfTime;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Reads from a ring of 1,024 records that writers refill, and returns how many were taken.
    fn read(progress: &mut DrainProgress, written: u32, time_for: u32) -> (DrainEnd, u32) {
        let taken = Cell::new(0);
        let take = || (taken.get() < written).then(|| taken.set(taken.get() + 1)).map(|()| 56);
        (progress.read(take, || taken.get() >= time_for), taken.get())
    }

    #[test]
    fn endless_writers_get_one_ring_read_and_slow_events_only_their_time() {
        let mut progress = DrainProgress::new(1 << 16);
        assert_eq!(read(&mut progress, u32::MAX, u32::MAX), (DrainEnd::CaughtUp, 1024));
        assert_eq!(read(&mut progress, u32::MAX, 100), (DrainEnd::OutOfTime, 128));
        assert_eq!(read(&mut progress, 5, 0), (DrainEnd::Empty, 5));
    }

    #[test]
    fn a_mark_is_passed_by_reads_that_all_run_out_of_time_or_by_an_empty_ring() {
        let mut progress = DrainProgress::new(1 << 16);
        let mark = progress.mark();
        let passed = [(); 4].map(|()| {
            read(&mut progress, u32::MAX, 256);
            progress.has_passed(mark)
        });
        assert_eq!(passed, [false, false, false, true]);
        let mark = progress.mark();
        read(&mut progress, 0, 256);
        assert!(progress.has_passed(mark));
    }
}
