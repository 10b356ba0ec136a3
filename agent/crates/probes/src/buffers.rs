//! Reads the calls that hot threads have buffered, from the ring and from the slots themselves.

use agent_common::event::{Call, kind};
use agent_common::slots::{BufferReader, CallBuffer, SLOT_COUNT, Slot};
use aya::maps::{self, MapData};

use crate::raw::MapValue;

pub struct CallBuffers {
    slots: maps::Array<MapData, MapValue<Slot>>,
    reader: Box<BufferReader>,
}

impl CallBuffers {
    pub fn new(slots: maps::Array<MapData, MapValue<Slot>>) -> Self {
        Self { slots, reader: Box::default() }
    }

    /// Copies the buffers that have calls. A thread that has gone quiet never writes its own out.
    pub fn copy_unwritten(&self, slots_in_use: [u64; SLOT_COUNT / 64]) -> Vec<CallBuffer> {
        let in_use =
            (0..SLOT_COUNT).filter(|index| slots_in_use[index / 64] >> (index % 64) & 1 != 0);
        let slots = in_use.filter_map(|index| self.slots.get(&(index as u32), 0).ok());
        slots.map(|MapValue(slot)| slot.buffer).filter(|buffer| buffer.header.count > 0).collect()
    }

    /// Takes the new calls in a record, and returns whether that is a copy of a buffer.
    #[inline]
    pub fn read(&mut self, record: &[u8], take: impl FnMut(&Call)) -> bool {
        record.first() == Some(&kind::BUFFER) && self.reader.read(record, take).is_some()
    }
}
