//! warpwatch's probes. The source is built twice: a classic object that aya loads, and, with the
//! `multi` feature, the same uprobe programs for the multi-uprobe links that libbpf makes.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has atomic addition only as an intrinsic")]

/// Logs through aya-log. libbpf refuses aya-log's map, so the multi object stays silent.
macro_rules! diagnose {
    ($level:ident, $($message:tt)+) => {
        #[cfg(not(feature = "multi"))]
        aya_log_ebpf::$level!((), $($message)+);
    };
}

mod args;
mod cuda;
mod emit;
#[cfg(not(feature = "multi"))]
mod lifecycle;
mod state;
mod sys;
mod task;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that can panic never loads.
    loop {}
}
