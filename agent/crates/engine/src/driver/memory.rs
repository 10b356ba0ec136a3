//! A process's live allocations.

use std::collections::BTreeMap;

use agent_common::event::{Call, direction};
use agent_common::layout::properties;
use rustc_hash::FxHashMap;
use warpwatch_model::cuda::{Effect, MemoryKind};

use super::by_context::ContextIndex;
use super::contexts::ordinal;
use super::tables::TableAccess;
use crate::classified_call::Ordinal;
use crate::work;

const MAX_POOLS: usize = 256;
/// An unmapping passes over at most this many mappings that were made after it began.
const MAX_NEWER_MAPPINGS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub kind: MemoryKind,
    pub device: Ordinal,
}

impl Location {
    /// Decodes the `CUmemLocation` and the allocation type that the probes read.
    fn of(location: u64, allocation_type: u64) -> Self {
        let device = ordinal(location >> 32).filter(|_| location as u32 == properties::ON_DEVICE);
        let kind = match location as u32 {
            _ if allocation_type as u32 == properties::MANAGED => MemoryKind::Managed,
            location_type if properties::ON_HOST.contains(&location_type) => MemoryKind::PinnedHost,
            _ => MemoryKind::Device,
        };
        Self { kind, device }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryUsage {
    pub location: Location,
    pub live_bytes: u64,
    pub peak_bytes: u64,
}

struct Allocation {
    bytes: u64,
    location: Location,
    /// This is 0 for pool memory, which outlives its context.
    context: u64,
    made_at_ns: u64,
}

/// Memory from `cuMemCreate`. It lasts until it is both released and unmapped.
struct Physical {
    bytes: u64,
    /// This is `None` for memory that was imported from another process.
    location: Option<Location>,
    references: u64,
    made_at_ns: u64,
}

/// A range of addresses that `cuMemMap` has given to physical memory.
struct Mapping {
    bytes: u64,
    handle: u64,
    made_at_ns: u64,
}

#[derive(Default)]
pub struct AllocationTable {
    allocations: BTreeMap<u64, Allocation>,
    by_context: ContextIndex,
    physical: BTreeMap<u64, Physical>,
    mappings: BTreeMap<u64, Mapping>,
    pools: FxHashMap<u64, Location>,
    pub usage: Vec<MemoryUsage>,
    /// The peak over all devices together, indexed by [`MemoryKind`].
    pub peak_bytes: [u64; MemoryKind::ALL.len()],
    /// Whether the process may have memory that is not in this table.
    pub is_partial: bool,
    /// Whether it has allocated device memory from a pool, which may keep what is freed.
    pub has_used_a_pool: bool,
    /// Whether it has opened device memory that it did not allocate, such as another process's.
    has_untracked_memory: bool,
}

impl AllocationTable {
    pub(super) fn partial() -> Self {
        Self { is_partial: true, ..Self::default() }
    }

    pub(super) fn entries(&self) -> usize {
        self.allocations.len() + self.physical.len() + self.mappings.len()
    }

    fn has_room(&mut self, tables: &mut TableAccess) -> bool {
        let has_room = tables.try_reserve(self.entries());
        self.is_partial |= !has_room;
        has_room
    }

    /// Applies a successful call, and returns where the memory that it made or freed is. An
    /// allocation is at `default_location` unless the call's pool or properties say otherwise.
    pub(super) fn apply(
        &mut self,
        effect: Effect,
        call: &Call,
        default_location: Location,
        tables: &mut TableAccess,
    ) -> Option<Location> {
        let made_at_ns = call.time_ns.saturating_add(call.duration_ns);
        let allocation = |bytes| Allocation {
            bytes,
            location: default_location,
            context: call.context,
            made_at_ns,
        };
        let physical = |bytes, location| Physical { bytes, location, references: 1, made_at_ns };
        // The first operand is the address, handle or pool that the call makes, uses or frees.
        let handle = call.args[0];
        match effect {
            Effect::Allocate => {
                let [address, bytes, ..] = call.args;
                return self.allocate(address, allocation(bytes), tables);
            }
            Effect::AllocatePitched => {
                let [address, pitch, height, ..] = call.args;
                return self.allocate(address, allocation(pitch.saturating_mul(height)), tables);
            }
            Effect::AllocateFromPool => {
                let [address, bytes, pool, ..] = call.args;
                let location = self.pools.get(&pool).copied().unwrap_or(default_location);
                self.has_used_a_pool |= location.kind != MemoryKind::PinnedHost;
                let pooled = Allocation { location, context: 0, ..allocation(bytes) };
                return self.allocate(address, pooled, tables);
            }
            Effect::Free => return self.free(handle, call.time_ns),
            Effect::CreatePhysical => {
                let [_, bytes, location, allocation_type, _] = call.args;
                let location = Some(Location::of(location, allocation_type));
                self.create(handle, physical(bytes, location), tables);
                return location;
            }
            Effect::ImportPhysical if !self.physical.contains_key(&handle) => {
                self.create(handle, physical(0, None), tables);
            }
            Effect::ImportPhysical | Effect::RetainPhysical => self.retain(handle),
            Effect::ReleasePhysical => return self.release(handle, call.time_ns),
            Effect::Map if self.has_room(tables) => {
                let [address, bytes, physical_handle, ..] = call.args;
                self.retain(physical_handle);
                self.unmap(address, bytes, u64::MAX);
                self.mappings
                    .insert(address, Mapping { bytes, handle: physical_handle, made_at_ns });
            }
            Effect::Unmap => {
                let [address, bytes, ..] = call.args;
                self.unmap(address, bytes, call.time_ns);
            }
            Effect::ObtainUntrackedMemory => self.has_untracked_memory = true,
            Effect::CreatePool if self.pools.len() < MAX_POOLS => {
                let [pool, _, location, allocation_type, _] = call.args;
                self.pools.insert(pool, Location::of(location, allocation_type));
            }
            Effect::FindPool if self.pools.len() < MAX_POOLS => {
                let [pool, device, ..] = call.args;
                self.pools
                    .insert(pool, Location { kind: MemoryKind::Device, device: ordinal(device) });
            }
            Effect::DestroyPool => {
                self.pools.remove(&handle);
            }
            _ => {}
        }
        None
    }

    fn allocate(
        &mut self,
        address: u64,
        allocation: Allocation,
        tables: &mut TableAccess,
    ) -> Option<Location> {
        // Another thread's free of this address can return, and so be reported, later.
        self.free_whatever_is_at(address);
        let location = allocation.location;
        if address != 0 && self.has_room(tables) {
            self.add(location, allocation.bytes);
            self.by_context.insert(allocation.context, address);
            self.allocations.insert(address, allocation);
        }
        Some(location)
    }

    /// A free that began before the allocation was made was of an earlier one at the same address.
    fn free(&mut self, address: u64, entered_at_ns: u64) -> Option<Location> {
        match self.allocations.get(&address) {
            Some(allocation) if allocation.made_at_ns <= entered_at_ns => {
                return self.free_whatever_is_at(address);
            }
            Some(_) => {}
            None => self.is_partial |= address != 0,
        }
        None
    }

    fn free_whatever_is_at(&mut self, address: u64) -> Option<Location> {
        let Allocation { location, bytes, context, .. } = self.allocations.remove(&address)?;
        self.by_context.remove(context, address);
        subtract(&mut self.usage, location, bytes);
        Some(location)
    }

    pub(super) fn free_context(&mut self, context: u64) {
        for address in self.by_context.take(context) {
            self.free_whatever_is_at(address);
        }
    }

    /// Drops at least half of the entries, and returns how many went. The largest allocations stay,
    /// so that the live bytes remain as close to the truth as they can.
    pub(super) fn shed(&mut self) -> usize {
        let before = self.entries();
        work::note_steps(before);
        if 2 * self.allocations.len() < before {
            self.mappings.clear();
            for physical in std::mem::take(&mut self.physical).into_values() {
                if let Some(location) = physical.location {
                    subtract(&mut self.usage, location, physical.bytes);
                }
            }
        } else {
            let mut by_size: Vec<_> =
                self.allocations.iter().map(|(address, one)| (one.bytes, *address)).collect();
            by_size.sort_unstable();
            for (_, address) in by_size.into_iter().take(before.div_ceil(2)) {
                self.free_whatever_is_at(address);
            }
        }
        self.is_partial = true;
        before - self.entries()
    }

    fn create(&mut self, handle: u64, physical: Physical, tables: &mut TableAccess) {
        if let Some(Physical { location: Some(location), bytes, .. }) =
            self.physical.remove(&handle)
        {
            subtract(&mut self.usage, location, bytes);
        }
        if self.has_room(tables) {
            if let Some(location) = physical.location {
                self.add(location, physical.bytes);
            }
            self.physical.insert(handle, physical);
        }
    }

    fn retain(&mut self, handle: u64) {
        if let Some(physical) = self.physical.get_mut(&handle) {
            physical.references += 1;
        }
    }

    fn release(&mut self, handle: u64, entered_at_ns: u64) -> Option<Location> {
        let physical =
            self.physical.get_mut(&handle).filter(|it| it.made_at_ns <= entered_at_ns)?;
        physical.references -= 1;
        let Physical { location, bytes, references, .. } = *physical;
        if references == 0 {
            self.physical.remove(&handle);
            subtract(&mut self.usage, location?, bytes);
        }
        location
    }

    fn unmap(&mut self, address: u64, bytes: u64, entered_at_ns: u64) {
        let (mut older, mut newer) = (Vec::new(), 0);
        for (start, mapping) in self.mappings.range(address..address.saturating_add(bytes)) {
            work::note_steps(1);
            if mapping.made_at_ns <= entered_at_ns {
                older.push((*start, mapping.handle));
            } else if newer < MAX_NEWER_MAPPINGS {
                newer += 1;
            } else {
                // Newer mappings stay, so each slow thread could have them all walked again.
                self.forget();
                return;
            }
        }
        for (start, handle) in older {
            self.mappings.remove(&start);
            self.release(handle, entered_at_ns);
        }
    }

    /// Forgets every allocation, because some may have been freed unseen. The peaks stay.
    pub(super) fn forget(&mut self) {
        let usage =
            self.usage.iter().map(|usage| MemoryUsage { live_bytes: 0, ..*usage }).collect();
        *self = Self { usage, peak_bytes: self.peak_bytes, ..Self::partial() };
    }

    /// Finds where an address is. If the table is complete, an address that is not in it is the host's.
    pub fn locate(&self, address: u64) -> Option<Location> {
        if let Some(allocation) = self.allocation_around(address) {
            return Some(allocation.location);
        }
        if let Some((_, mapping)) = self
            .mappings
            .range(..=address)
            .next_back()
            .filter(|(start, found)| address - *start < found.bytes)
        {
            return self.physical.get(&mapping.handle)?.location;
        }
        let is_host = address != 0 && !self.is_partial && !self.has_untracked_memory;
        is_host.then_some(Location { kind: MemoryKind::PinnedHost, device: None })
    }

    /// The direction of a copy between two unified addresses.
    pub(super) fn direction(&self, source: u64, destination: u64) -> u8 {
        use MemoryKind::{Device, PinnedHost};
        let Some((from, to)) = self.locate(source).zip(self.locate(destination)) else {
            return direction::UNKNOWN;
        };
        match (from.kind, to.kind) {
            (PinnedHost, Device) => direction::HOST_TO_DEVICE,
            (Device, PinnedHost) => direction::DEVICE_TO_HOST,
            (Device, Device) if from.device.zip(to.device).is_some_and(|(from, to)| from != to) => {
                direction::PEER
            }
            (Device, Device) => direction::DEVICE_TO_DEVICE,
            // Two addresses that were only presumed to be the host's are too little to go on.
            (PinnedHost, PinnedHost)
                if [source, destination]
                    .iter()
                    .any(|address| self.allocation_around(*address).is_some()) =>
            {
                direction::HOST_TO_HOST
            }
            // Managed memory moves.
            _ => direction::UNKNOWN,
        }
    }

    fn allocation_around(&self, address: u64) -> Option<&Allocation> {
        let (start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.bytes).then_some(allocation)
    }

    fn add(&mut self, location: Location, bytes: u64) {
        let usage = &mut self.usage;
        let index =
            usage.iter().position(|usage| usage.location == location).unwrap_or(usage.len());
        if index == usage.len() {
            usage.push(MemoryUsage { location, live_bytes: 0, peak_bytes: 0 });
        }
        let usage = &mut usage[index];
        usage.live_bytes = usage.live_bytes.saturating_add(bytes);
        usage.peak_bytes = usage.peak_bytes.max(usage.live_bytes);
        let alike = self.usage.iter().filter(|usage| usage.location.kind == location.kind);
        let live_bytes = alike.map(|usage| usage.live_bytes).fold(0, u64::saturating_add);
        let peak_bytes = &mut self.peak_bytes[location.kind as usize];
        *peak_bytes = live_bytes.max(*peak_bytes);
    }
}

fn subtract(usage: &mut [MemoryUsage], location: Location, bytes: u64) {
    if let Some(usage) = usage.iter_mut().find(|usage| usage.location == location) {
        usage.live_bytes = usage.live_bytes.saturating_sub(bytes);
    }
}
