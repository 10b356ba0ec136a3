//! The paths of the simulator's libraries and programs, which build.rs compiles, and of their source.

use std::path::{Path, PathBuf};

fn built(name: &str) -> PathBuf {
    Path::new(env!("OUT_DIR")).join(name)
}

/// Its exports begin as those of drivers 470, 535 and 595 do.
pub fn libcuda() -> PathBuf {
    built("libcuda.so.1")
}

/// Its exports begin as those of driver 575 do.
pub fn libcuda_with_push_prologue() -> PathBuf {
    built("push/libcuda.so.1")
}

/// `cuLaunchKernel` and its `_ptsz` twin share an address.
pub fn libcuda_with_shared_address() -> PathBuf {
    built("folded/libcuda.so.1")
}

pub fn nvml() -> PathBuf {
    built("libnvidia-ml.so.1")
}

/// It has only the `_v2` process list, and says "throttle" for "event".
pub fn old_nvml() -> PathBuf {
    built("old/libnvidia-ml.so.1")
}

/// It needs a libcuda to be loaded first.
pub fn collective_library() -> PathBuf {
    built("libcollective.so.1")
}

pub fn caller() -> PathBuf {
    built("caller")
}

pub fn jobs() -> PathBuf {
    built("jobs")
}

pub fn c_source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("c")
}
