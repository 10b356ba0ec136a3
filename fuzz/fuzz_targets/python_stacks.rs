#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| warpwatch::fuzz::python_stacks(data));
