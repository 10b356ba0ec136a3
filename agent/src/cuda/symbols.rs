//! The one table of traced symbols. Tracing another call is one more row.

use agent_common::cookie::{ABSENT, Cookie, shape};
use agent_common::event::direction::{
    DEVICE_TO_DEVICE, DEVICE_TO_HOST, HOST_TO_DEVICE, PEER, UNKNOWN,
};

/// What a call does, which decides the counters that it adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Launch,
    GraphLaunch,
    Copy,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Launch, Self::GraphLaunch, Self::Copy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Launch => "launch",
            Self::GraphLaunch => "graph_launch",
            Self::Copy => "memcpy",
        }
    }
}

/// One call of the driver API, with its per-thread-stream twin.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    pub symbol: &'static str,
    /// `_ptsz` or `_ptds`, if there is a twin.
    pub twin: Option<&'static str>,
    pub operation: Operation,
    pub shape: u8,
    pub direction: u8,
    /// Argument positions: see [`Cookie`].
    pub stream: u8,
    pub operands: [u8; 3],
}

const NONE: [u8; 3] = [ABSENT; 3];
const FIRST: [u8; 3] = [0, ABSENT, ABSENT];

/// The unsuffixed twins of the `_v2` calls are left out: they are the 32-bit-size ABI that the
/// driver hands only to programs built before CUDA 3.2.
#[rustfmt::skip]
pub static TABLE: &[Api] = &[
    launch("cuLaunchKernel", shape::LAUNCH, NONE).on_stream(8),
    launch("cuLaunchCooperativeKernel", shape::LAUNCH, NONE).on_stream(8),
    launch("cuLaunchKernelEx", shape::LAUNCH_CONFIG, NONE).with_twin(Some("_ptsz")),
    // Deprecated forms, counted without their geometry.
    launch("cuLaunch", shape::HANDLE, FIRST),
    launch("cuLaunchGrid", shape::HANDLE, FIRST),
    launch("cuLaunchGridAsync", shape::HANDLE, FIRST).on_stream(3).with_twin(None),
    launch("cuLaunchCooperativeKernelMultiDevice", shape::HANDLE, NONE),

    row("cuGraphLaunch", Operation::GraphLaunch, shape::HANDLE, FIRST).on_stream(1),

    // Operands: destination, source, size. Arrays are device memory, and have no address.
    copy("cuMemcpy", UNKNOWN, [0, 1, 2]),
    copy("cuMemcpyAsync", UNKNOWN, [0, 1, 2]).on_stream(3),
    copy("cuMemcpyWithAttributesAsync", UNKNOWN, [0, 1, 2]).on_stream(4),
    copy("cuMemcpyHtoD_v2", HOST_TO_DEVICE, [0, 1, 2]),
    copy("cuMemcpyHtoDAsync_v2", HOST_TO_DEVICE, [0, 1, 2]).on_stream(3),
    copy("cuMemcpyDtoH_v2", DEVICE_TO_HOST, [0, 1, 2]),
    copy("cuMemcpyDtoHAsync_v2", DEVICE_TO_HOST, [0, 1, 2]).on_stream(3),
    copy("cuMemcpyDtoD_v2", DEVICE_TO_DEVICE, [0, 1, 2]),
    copy("cuMemcpyDtoDAsync_v2", DEVICE_TO_DEVICE, [0, 1, 2]).on_stream(3),
    copy("cuMemcpyHtoA_v2", HOST_TO_DEVICE, [ABSENT, 2, 3]),
    copy("cuMemcpyHtoAAsync_v2", HOST_TO_DEVICE, [ABSENT, 2, 3]).on_stream(4),
    copy("cuMemcpyAtoH_v2", DEVICE_TO_HOST, [0, ABSENT, 3]),
    copy("cuMemcpyAtoHAsync_v2", DEVICE_TO_HOST, [0, ABSENT, 3]).on_stream(4),
    copy("cuMemcpyDtoA_v2", DEVICE_TO_DEVICE, [ABSENT, 2, 3]),
    copy("cuMemcpyAtoD_v2", DEVICE_TO_DEVICE, [0, ABSENT, 3]),
    copy("cuMemcpyAtoA_v2", DEVICE_TO_DEVICE, [ABSENT, ABSENT, 4]),
    copy("cuMemcpyPeer", PEER, [0, 2, 4]),
    copy("cuMemcpyPeerAsync", PEER, [0, 2, 4]).on_stream(5),

    copy("cuMemcpy2D_v2", UNKNOWN, FIRST).shaped(shape::COPY_2D),
    copy("cuMemcpy2DUnaligned_v2", UNKNOWN, FIRST).shaped(shape::COPY_2D),
    copy("cuMemcpy2DAsync_v2", UNKNOWN, FIRST).shaped(shape::COPY_2D).on_stream(1),
    copy("cuMemcpy3D_v2", UNKNOWN, FIRST).shaped(shape::COPY_3D),
    copy("cuMemcpy3DAsync_v2", UNKNOWN, FIRST).shaped(shape::COPY_3D).on_stream(1),
    copy("cuMemcpy3DPeer", PEER, FIRST).shaped(shape::COPY_3D),
    copy("cuMemcpy3DPeerAsync", PEER, FIRST).shaped(shape::COPY_3D).on_stream(1),

    // Operands: list, length. CUDA 13's `_v2` forms drop an argument before the stream.
    copy("cuMemcpyBatchAsync", UNKNOWN, [2, 3, ABSENT]).shaped(shape::COPY_BATCH).on_stream(8),
    copy("cuMemcpyBatchAsync_v2", UNKNOWN, [2, 3, ABSENT]).shaped(shape::COPY_BATCH).on_stream(7),
    copy("cuMemcpy3DBatchAsync", UNKNOWN, [1, 0, ABSENT]).shaped(shape::COPY_3D_BATCH).on_stream(4),
    copy("cuMemcpy3DBatchAsync_v2", UNKNOWN, [1, 0, ABSENT]).shaped(shape::COPY_3D_BATCH).on_stream(3),
    copy("cuMemcpy3DWithAttributesAsync", UNKNOWN, FIRST).shaped(shape::COPY_3D_BATCH).on_stream(2),
];

const _: () = assert!(TABLE.len() <= u8::MAX as usize, "a cookie has one byte for the row");

const fn row(symbol: &'static str, operation: Operation, shape: u8, operands: [u8; 3]) -> Api {
    Api { symbol, twin: None, operation, shape, direction: UNKNOWN, stream: ABSENT, operands }
}

const fn launch(symbol: &'static str, shape: u8, operands: [u8; 3]) -> Api {
    row(symbol, Operation::Launch, shape, operands)
}

const fn copy(symbol: &'static str, direction: u8, operands: [u8; 3]) -> Api {
    Api { direction, twin: Some("_ptds"), ..row(symbol, Operation::Copy, shape::COPY, operands) }
}

impl Api {
    const fn on_stream(self, position: u8) -> Self {
        Self { stream: position, twin: Some("_ptsz"), ..self }
    }

    const fn with_twin(self, twin: Option<&'static str>) -> Self {
        Self { twin, ..self }
    }

    const fn shaped(self, shape: u8) -> Self {
        Self { shape, ..self }
    }

    /// The row that an event's `api` field names.
    #[inline]
    pub fn get(index: u8) -> Option<&'static Self> {
        TABLE.get(usize::from(index))
    }

    /// The call's name without its version.
    pub fn name(&self) -> &'static str {
        self.symbol.split_once("_v").map_or(self.symbol, |(name, _)| name)
    }

    /// Whether its events carry a grid, a block and a shared memory size.
    pub fn has_geometry(&self) -> bool {
        matches!(self.shape, shape::LAUNCH | shape::LAUNCH_CONFIG)
    }

    /// Every exported name in the table, with the cookie to attach to it.
    pub fn exports() -> impl Iterator<Item = (String, Cookie)> {
        TABLE.iter().zip(0..).flat_map(|(row, api)| {
            let Self { shape, direction, stream, operands, .. } = *row;
            let cookie = Cookie { api, shape, direction, flags: 0, stream, operands };
            let twin = row.twin.map(|suffix| {
                let cookie = Cookie { flags: Cookie::PER_THREAD_STREAM, ..cookie };
                (format!("{}{suffix}", row.symbol), cookie)
            });
            std::iter::once((row.symbol.to_owned(), cookie)).chain(twin)
        })
    }

    #[cfg(test)]
    pub fn index_of(symbol: &str) -> u8 {
        TABLE.iter().position(|row| row.symbol == symbol).expect("a traced symbol") as u8
    }
}
