//! Makes spans of calls and records.

use agent_common::event::{Call, direction};

use crate::capture::{Detail, Kind, Names, Outcome, Place, Span};
use crate::cuda::{self, Api, Effect, MemoryKind};
use crate::engine::charge::{Activity, Charge};
use crate::engine::process::Process;
use crate::records::{self, Record};

/// The call's effect has been applied. Its start is still on the probes' clock.
pub fn call(
    call: &Call,
    charge: &Charge,
    process: &Process,
    names: &mut Names,
    in_full: bool,
) -> Span {
    let (api, driver) = (Api::get(call.api), &process.driver);
    let effect = api.map_or(Effect::None, |api| api.effect);
    let kernel = || {
        let kernel = driver.kernels.get(call.launch().handle)?;
        Some(kernel.full.as_deref().filter(|_| in_full).unwrap_or(&kernel.short))
    };
    let (kind, name) = match &charge.activity {
        Activity::Launch(_) => (Kind::Launch, kernel().or(Some("unknown"))),
        Activity::Captured => (Kind::Captured, kernel()),
        Activity::GraphLaunch => (Kind::GraphLaunch, None),
        Activity::Copy { .. } => (Kind::Copy, None),
        Activity::Memset => (Kind::Memset, None),
        Activity::Allocate(kind) => (Kind::Allocate, Some(kind.name())),
        Activity::Free => (Kind::Free, None),
        Activity::Wait => (Kind::Wait, None),
        Activity::Load => (Kind::Load, None),
        Activity::Compile(program) => (Kind::Compile, program.as_deref()),
        Activity::Other if effect == Effect::AddToLink => (Kind::Compile, None),
        Activity::Ioctl(command) => (Kind::Ioctl, Some(cuda::ioctl_name(*command))),
        Activity::Custom(_) => (Kind::Other, Some("custom")),
        Activity::Instantiate | Activity::Other => (Kind::Other, None),
    };
    Span {
        kind,
        pid: call.origin.pid,
        tid: call.origin.tid,
        start_ns: call.time_ns,
        duration_ns: call.duration_ns,
        start_is_guessed: false,
        outcome: match charge.result {
            None => Outcome::Unseen,
            Some(0) => Outcome::Success,
            Some(code) if charge.api.is_some() => Outcome::Error(names.id(&cuda::error_name(code))),
            Some(code) => Outcome::Error(names.id(&code.to_string())),
        },
        name: name.map_or(0, |name| names.id(name)),
        api: names.id(api.map_or(kind.name(), Api::name)),
        stream: if api.is_some() { call.stream } else { 0 },
        place: Place::Ordinal(charge.device),
        detail: detail(call, charge, effect, process),
    }
}

fn detail(call: &Call, charge: &Charge, effect: Effect, process: &Process) -> Detail {
    let (memory, [address, size, height, ..]) = (&process.driver.memory, call.args);
    let on_device =
        memory.usage.iter().filter(|usage| usage.location.kind != MemoryKind::PinnedHost);
    let live_bytes = || on_device.map(|usage| usage.live_bytes).fold(0, u64::saturating_add);
    match charge.activity {
        _ if call.flags & Call::GEOMETRY != 0 => {
            let launch = call.launch();
            Detail::Geometry {
                grid: launch.grid,
                block: launch.block,
                shared_bytes: launch.shared_bytes,
            }
        }
        Activity::Copy { direction, blocks_until_done } => {
            let device =
                |address| memory.locate(address).filter(|_| direction == direction::PEER)?.device;
            let ends = [call.copy().source, call.copy().destination].map(device);
            Detail::Transfer { direction, bytes: charge.amount, blocks_until_done, ends }
        }
        Activity::Allocate(_) if charge.result == Some(0) && charge.amount.is_some() => {
            let bytes =
                size.saturating_mul(if effect == Effect::AllocatePitched { height } else { 1 });
            let context = if matches!(effect, Effect::Allocate | Effect::AllocatePitched) {
                call.context
            } else {
                0
            };
            Detail::Memory { address, bytes, live_bytes: live_bytes(), context }
        }
        Activity::Free if charge.result == Some(0) => {
            Detail::Memory { address, bytes: 0, live_bytes: live_bytes(), context: 0 }
        }
        _ => (process.driver.emptied.filter(|_| effect != Effect::None))
            .map_or(Detail::None, |context| Detail::Emptied { context, live_bytes: live_bytes() }),
    }
}

pub fn record(
    record: &Record,
    pid: u32,
    arrived_ns: u64,
    names: &mut Names,
    in_full: bool,
) -> Option<Span> {
    let name = match record.kind {
        records::Kind::Memory => record.operation.clone(),
        _ if in_full => record.name.clone(),
        _ => record.label(),
    };
    let transfer = Detail::Transfer {
        direction: direction::UNKNOWN,
        bytes: record.bytes,
        blocks_until_done: false,
        ends: [None; 2],
    };
    let (kind, detail) = match record.kind {
        records::Kind::Kernel => (Kind::GpuKernel, Detail::None),
        records::Kind::Memory => (Kind::GpuMemory, transfer),
        records::Kind::Compilation => (Kind::Compile, Detail::None),
        records::Kind::Window => return None,
    };
    Some(Span {
        kind,
        pid,
        tid: 0,
        start_ns: record.start_ns.unwrap_or(arrived_ns.saturating_sub(record.duration_ns)),
        duration_ns: record.duration_ns,
        start_is_guessed: record.start_ns.is_none(),
        outcome: record
            .error
            .as_ref()
            .map_or(Outcome::Success, |error| Outcome::Error(names.id(error))),
        name: names.id(&name),
        api: 0,
        stream: record.stream,
        place: match &record.device {
            records::Device::Uuid(uuid) => Place::Named(names.id(uuid)),
            records::Device::Ordinal(ordinal) => Place::Ordinal(*ordinal),
        },
        detail,
    })
}
