#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| warpwatch::fuzz::native_stacks(data));
