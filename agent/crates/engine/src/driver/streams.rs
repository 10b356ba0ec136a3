//! Which context each stream belongs to, and which streams are capturing into a graph.

use std::collections::BTreeMap;

use agent_common::event::{Call, STREAM_PER_THREAD};
use rustc_hash::FxHashMap;
use warpwatch_model::losses::{Loss, Losses};

use super::by_context::ContextIndex;

const MAX_STREAMS: usize = 4096;
const MAX_CAPTURING: usize = 256;
const MAX_CAPTURED_EVENTS: usize = 1024;

/// A stream's handle, with the thread's id if it is the per-thread stream, and else with 0.
type StreamKey = (u64, u32);

#[derive(Default)]
pub struct StreamTable {
    /// This maps a stream's handle to its context's.
    contexts: BTreeMap<u64, u64>,
    by_context: ContextIndex,
    /// Whether there may be streams that are not in `contexts`.
    is_partial: bool,
    /// This maps each capturing stream to the one that its capture began on.
    capturing: FxHashMap<StreamKey, StreamKey>,
    /// This maps each event that was recorded in a capture to the stream that the capture began on.
    captured_events: FxHashMap<u64, StreamKey>,
    /// The streams whose capture ended in this turn, and in the one before. The counts of calls that
    /// spilled during a capture arrive after its end, by a turn at most.
    ended_captures: [Vec<u64>; 2],
}

#[inline]
fn key(call: &Call) -> StreamKey {
    (call.stream, if call.stream == STREAM_PER_THREAD { call.origin.tid } else { 0 })
}

impl StreamTable {
    pub fn partial() -> Self {
        Self { is_partial: true, ..Self::default() }
    }

    /// Whether the stream may belong to a context other than its thread's current one.
    #[inline]
    pub fn may_have_missed(&self, stream: u64) -> bool {
        self.is_partial && stream > STREAM_PER_THREAD
    }

    #[inline]
    pub fn context(&self, stream: u64) -> Option<u64> {
        self.contexts.get(&stream).copied()
    }

    #[inline]
    pub fn is_capturing(&self, call: &Call) -> bool {
        self.capturing.contains_key(&key(call))
    }

    pub fn has_capture(&self) -> bool {
        !self.capturing.is_empty()
    }

    /// Whether any stream has captured since the calls that spilled were last counted.
    pub fn has_recent_capture(&self) -> bool {
        self.has_capture() || self.ended_captures.iter().any(|streams| !streams.is_empty())
    }

    /// Spilled calls have no thread, so any thread's own stream stands for all of them.
    pub fn has_recently_captured(&self, stream: u64) -> bool {
        self.capturing.keys().any(|(capturing, _)| *capturing == stream)
            || self.ended_captures.iter().any(|streams| streams.contains(&stream))
    }

    pub fn note_recent_capture(&mut self, stream: u64) {
        let ended = &mut self.ended_captures[0];
        if stream >= STREAM_PER_THREAD && ended.len() < MAX_CAPTURING && !ended.contains(&stream) {
            ended.push(stream);
        }
    }

    pub fn end_turn(&mut self) {
        self.ended_captures[1] = std::mem::take(&mut self.ended_captures[0]);
    }

    /// Forgets every stream, because calls that change them were missed.
    pub fn forget(&mut self) {
        self.end_captures(|_| true);
        let ended_captures = std::mem::take(&mut self.ended_captures);
        *self = Self { ended_captures, ..Self::partial() };
    }

    fn end_captures(&mut self, is_over: impl Fn(StreamKey) -> bool) {
        let ended: Vec<_> = self.capturing.extract_if(|_, origin| is_over(*origin)).collect();
        ended.into_iter().for_each(|((stream, _), _)| self.note_recent_capture(stream));
    }

    pub fn create(&mut self, stream: u64, context: u64, losses: &mut Losses) {
        self.destroy(stream);
        let has_room = self.contexts.len() < MAX_STREAMS;
        if !has_room {
            losses.add(Loss::DriverTableFull, 1);
        }
        if has_room && context != 0 && stream > STREAM_PER_THREAD {
            self.contexts.insert(stream, context);
            self.by_context.insert(context, stream);
        } else {
            self.is_partial = true;
        }
    }

    pub fn destroy(&mut self, stream: u64) {
        if let Some(context) = self.contexts.remove(&stream) {
            self.by_context.remove(context, stream);
        }
        self.capturing.remove(&(stream, 0));
    }

    pub fn destroy_context(&mut self, context: u64) {
        for stream in self.by_context.take(context) {
            self.destroy(stream);
        }
    }

    pub fn begin_capture(&mut self, call: &Call) {
        self.join(call, key(call));
    }

    fn join(&mut self, call: &Call, origin: StreamKey) {
        // The legacy default stream cannot capture.
        if self.capturing.len() < MAX_CAPTURING && call.stream >= STREAM_PER_THREAD {
            self.capturing.entry(key(call)).or_insert(origin);
        }
    }

    /// An invalidated capture ends with an error, and ends all the same.
    pub fn end_capture(&mut self, call: &Call) {
        self.end_captures(|origin| origin == key(call));
        self.captured_events.retain(|_, origin| *origin != key(call));
    }

    pub fn record_event(&mut self, call: &Call, event: u64) {
        self.captured_events.remove(&event);
        if let Some(origin) = self.capturing.get(&key(call)) {
            // An event is nearly always waited for at once, so the old ones are the ones to drop.
            if self.captured_events.len() >= MAX_CAPTURED_EVENTS {
                self.captured_events.clear();
            }
            self.captured_events.insert(event, *origin);
        }
    }

    /// A stream that waits for a captured event joins that capture.
    pub fn wait_for_event(&mut self, call: &Call, event: u64) {
        if let Some(origin) = self.captured_events.get(&event).copied() {
            self.join(call, origin);
        }
    }
}
