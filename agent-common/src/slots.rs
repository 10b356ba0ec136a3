//! The slots in which hot threads buffer their calls, so that one write to the ring serves many.
//!
//! Anyone may publish a copy of a buffer at any time: its thread when it is full, another thread
//! ahead of a call whose order matters, and the agent when it reads the ring. Each call has a
//! sequence number, by which the agent counts it once.

use bytemuck::{Pod, Zeroable};

use crate::communicator::Identity;
use crate::event::{Call, Origin, kind};
use crate::handover::LastHit;

/// A process's threads share this many slots, so that each can find the others' buffers.
pub const SLOTS_PER_PROCESS: u32 = 4;
pub const SLOT_COUNT: usize = 256;
pub const BUFFERED_CALLS: usize = 64;

/// What differs from one of a buffer's calls to the next.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BufferedCall {
    pub api: u8,
    pub flags: u8,
    pub direction: u8,
    pub reserved: u8,
    /// How much later than its buffer's time it was made. This is 0 but in NCCL's operations.
    pub delay_ns: u32,
    pub stream: u64,
    pub args: [u64; 5],
    /// This is 0 while the call is being written, so a copy that is made meanwhile is not trusted.
    pub sequence: u64,
}

/// What a buffer's calls have in common. In the ring, the calls follow it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BufferHeader {
    pub kind: u8,
    pub reserved: [u8; 3],
    pub slot: u32,
    pub count: u64,
    /// How many calls the slot has had before these. Its first call has the sequence number 1.
    pub calls_before: u64,
    pub origin: Origin,
    pub context: u64,
    pub time_ns: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CallBuffer {
    pub header: BufferHeader,
    pub calls: [BufferedCall; BUFFERED_CALLS],
}

/// Only the owning thread writes to a slot, apart from `published` and `identified`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Slot {
    /// The ids of the owning thread and its process, or 0 if the slot is free.
    pub owner: u64,
    /// The kernel tick in which the slot takes calls, or 0 if it takes none.
    pub tick: u64,
    /// How many more calls it may take.
    pub room: u64,
    pub last_hit: LastHit,
    /// The last probed instruction, and its cookie.
    pub instruction: u64,
    pub cookie: u64,
    /// The sequence number up to which other threads have published the buffer.
    pub published: u64,
    /// Not 0 while the slot's bit is set in [`crate::maps::ProbeCounters::slots_in_use`].
    pub is_listed: u64,
    /// The address of the communicator that `identity` belongs to, or 0.
    pub identified: u64,
    pub identity: Identity,
    pub reserved: [u8; 6],
    pub buffer: CallBuffer,
}

/// Remembers how far each slot's calls have been taken.
pub struct BufferReader([u64; SLOT_COUNT]);

impl Default for BufferReader {
    fn default() -> Self {
        Self([0; SLOT_COUNT])
    }
}

impl BufferReader {
    /// Takes the calls in a copy of a buffer that no earlier copy had. Returns `None` if the bytes
    /// are no such copy.
    #[inline]
    pub fn read(&mut self, bytes: &[u8], mut take: impl FnMut(&Call)) -> Option<()> {
        let (header, calls) = bytes.split_at_checked(size_of::<BufferHeader>())?;
        let header: &BufferHeader = bytemuck::try_from_bytes(header).ok()?;
        let calls: &[BufferedCall] = bytemuck::try_cast_slice(calls).ok()?;
        let taken = self.0.get_mut(header.slot as usize)?;
        let BufferHeader { origin, context, time_ns, calls_before, count, .. } = *header;
        // Earlier calls are still in the ring, behind a record that its writer has not finished.
        if calls_before > *taken {
            return Some(());
        }
        for (call, position) in calls.iter().zip(1..=count) {
            if call.sequence != calls_before.wrapping_add(position) {
                break;
            }
            if call.sequence > *taken {
                *taken = call.sequence;
                let BufferedCall { api, flags, direction, stream, args, delay_ns, .. } = *call;
                let time_ns = time_ns.wrapping_add(delay_ns.into());
                let own = Call { api, flags, direction, stream, args, ..Call::default() };
                take(&Call { kind: kind::CALL, origin, context, time_ns, ..own });
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A buffer whose calls have these sequence numbers, each also as its stream.
    fn read(reader: &mut BufferReader, calls_before: u64, sequences: &[u64]) -> u64 {
        let mut buffer = CallBuffer::zeroed();
        buffer.header.calls_before = calls_before;
        buffer.header.count = sequences.len() as u64;
        for (call, sequence) in buffer.calls.iter_mut().zip(sequences) {
            (call.sequence, call.stream) = (*sequence, *sequence);
        }
        let mut digits = 0;
        reader
            .read(bytemuck::bytes_of(&buffer), |call| digits = digits * 10 + call.stream)
            .unwrap();
        digits
    }

    #[test]
    fn a_call_has_the_time_of_its_buffer_and_its_own_delay() {
        let mut buffer = CallBuffer::zeroed();
        (buffer.header.count, buffer.header.time_ns) = (1, 500);
        (buffer.calls[0].sequence, buffer.calls[0].delay_ns) = (1, 20);
        let mut time_ns = 0;
        BufferReader::default().read(bytemuck::bytes_of(&buffer), |call| time_ns = call.time_ns);
        assert_eq!(time_ns, 520);
    }

    #[test]
    fn each_call_is_taken_once_whoever_copies_the_buffer_and_when() {
        let reader = &mut BufferReader::default();
        assert_eq!(read(reader, 0, &[1, 2]), 12);
        assert_eq!(read(reader, 0, &[1, 2, 0]), 0, "the third was being written");
        assert_eq!(read(reader, 0, &[5, 2, 3, 4]), 0, "the first was overwritten");
        assert_eq!(read(reader, 4, &[5]), 0, "the calls before it are still to come");
        assert_eq!(read(reader, 0, &[1, 2, 3, 4]), 34);
        assert_eq!(read(reader, 4, &[5]), 5);
        assert_eq!(read(reader, 0, &[1, 2, 3]), 0, "the copy was older");
        assert!(reader.read(&[0; 8], |_| {}).is_none());
    }
}
