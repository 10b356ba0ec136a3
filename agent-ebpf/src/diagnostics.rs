//! The probes' log messages, through aya-log. libbpf refuses aya-log's map, so the multi object
//! logs nothing, and its losses show only in the `COUNTERS` counters.

#[derive(Clone, Copy)]
pub enum LogMessage {
    ProcessMapFull,
    ThreadMapFull,
    SpillMapFull,
    LifecycleLost,
    #[cfg(not(feature = "multi"))]
    ThreadEndedInCall,
}

#[cfg(feature = "multi")]
pub fn log_once(_: LogMessage, _: &mut u64) {}

/// Logs a message unless its bit in `logged` is set. Two CPUs that race here log it twice.
#[cfg(not(feature = "multi"))]
#[inline(always)]
pub fn log_once(message: LogMessage, logged: &mut u64) {
    if *logged >> message as u32 & 1 == 0 {
        *logged |= 1 << message as u32;
        log(message);
    }
}

#[cfg(not(feature = "multi"))]
#[inline(always)]
pub fn log(message: LogMessage) {
    log_note(message as u32);
}

#[cfg(not(feature = "multi"))]
verified_once! {
    fn log_note(message: u32) -> u32 {
        use aya_log_ebpf::{debug, warn};
        if message == LogMessage::ProcessMapFull as u32 {
            warn!((), "the process map is full: calls of new processes are lost");
        } else if message == LogMessage::ThreadMapFull as u32 {
            warn!((), "the thread map is full: calls of new threads have no results");
        } else if message == LogMessage::SpillMapFull as u32 {
            warn!((), "the ring and the spill map are full: calls are lost");
        } else if message == LogMessage::LifecycleLost as u32 {
            warn!((), "the ring is full: start, exec and exit events are lost");
        } else {
            debug!((), "thread {} ended inside a driver call", crate::task::tid_in_agents_namespace());
        }
        0
    }
}
