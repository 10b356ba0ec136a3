//! warpwatch's probes. The source is built twice: a classic object that aya loads, and, with the
//! `multi` feature, the same uprobe programs for the multi-uprobe links that libbpf makes.
#![no_std]
#![no_main]
#![expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take scarce stack")]
#![feature(asm_experimental_arch, core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has atomic addition only as an intrinsic")]

/// Declares a global BPF function, which the verifier checks once, and not again for every path
/// that reaches it. Put loops in these: an inlined loop takes the verifier seconds. The arguments
/// and the result must be integers.
macro_rules! verified_once {
    ($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block) => {
        $(#[$doc])*
        #[expect(unsafe_code, reason = "only an exported function is a global one")]
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name($($argument: $type),*) -> $result $body
    };
}

mod args;
mod batch;
#[cfg(not(feature = "multi"))]
mod cgroups;
mod communicators;
mod contexts;
mod cuda;
mod diagnostics;
mod emit;
#[cfg(not(feature = "multi"))]
mod exit_details;
mod fast_path;
#[cfg(not(feature = "multi"))]
mod ioctl;
#[cfg(not(feature = "multi"))]
mod lifecycle;
mod outputs;
mod policies;
mod ranges;
#[cfg(feature = "multi")]
mod session;
mod spans;
mod state;
mod sys;
mod task;
mod task_maps;
mod unreturned;
mod watched;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that can panic never loads.
    loop {}
}
