//! What the probes say through aya-log. libbpf refuses aya-log's map, so the multi object stays
//! silent, and its losses show only in the tallies.

#[derive(Clone, Copy)]
pub enum Note {
    ProcessMapFull,
    ThreadMapFull,
    SpillMapFull,
    LifecycleLost,
    #[cfg(not(feature = "multi"))]
    ThreadEndedInCall,
}

#[cfg(feature = "multi")]
pub fn log_once(_: Note, _: &mut u64) {}

/// `logged` has a bit for each note. Two CPUs that race here log it twice.
#[cfg(not(feature = "multi"))]
#[inline(always)]
pub fn log_once(note: Note, logged: &mut u64) {
    if *logged >> note as u32 & 1 == 0 {
        *logged |= 1 << note as u32;
        log(note);
    }
}

#[cfg(not(feature = "multi"))]
#[inline(always)]
pub fn log(note: Note) {
    log_note(note as u32);
}

#[cfg(not(feature = "multi"))]
verified_once! {
    fn log_note(note: u32) -> u32 {
        use aya_log_ebpf::{debug, warn};
        if note == Note::ProcessMapFull as u32 {
            warn!((), "the process map is full: calls of new processes are lost");
        } else if note == Note::ThreadMapFull as u32 {
            warn!((), "the thread map is full: calls of new threads have no results");
        } else if note == Note::SpillMapFull as u32 {
            warn!((), "the ring and the spill map are full: calls are lost");
        } else if note == Note::LifecycleLost as u32 {
            warn!((), "the ring is full: start, exec and exit events are lost");
        } else {
            debug!((), "thread {} ended inside a driver call", crate::task::visible_tid());
        }
        0
    }
}
