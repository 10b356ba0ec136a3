//! The paths of the simulator's libraries and programs, which build.rs compiles, and of their source.

use std::path::{Path, PathBuf};

fn built(name: &str) -> PathBuf {
    Path::new(env!("OUT_DIR")).join(name)
}

/// The simulated libcuda. Its exports are wrappers, as those of driver 595 are.
pub fn libcuda() -> PathBuf {
    built("libcuda.so.1")
}

/// A simulated libcuda whose wrappers make their frame first, as those of drivers 575 and 590 do.
pub fn libcuda_with_push_prologue() -> PathBuf {
    built("push/libcuda.so.1")
}

/// A simulated libcuda whose exports jump to their bodies, as those of drivers 535 and 550 do.
pub fn libcuda_with_tail_jumps() -> PathBuf {
    built("tail/libcuda.so.1")
}

/// A simulated libcuda with some twenty exports, whose classic links are soon removed.
pub fn small_libcuda() -> PathBuf {
    built("few/libcuda.so.1")
}

pub fn small_libcuda_with_push_prologue() -> PathBuf {
    built("few-push/libcuda.so.1")
}

pub fn small_libcuda_with_tail_jumps() -> PathBuf {
    built("few-tail/libcuda.so.1")
}

/// A simulated libcuda in which `cuLaunchKernel` and its `_ptsz` variant share an address.
pub fn libcuda_with_shared_address() -> PathBuf {
    built("folded/libcuda.so.1")
}

pub fn nvml() -> PathBuf {
    built("libnvidia-ml.so.1")
}

/// A simulated older NVML. It has only the `_v2` process list, and its function names say
/// "throttle" for "event".
pub fn old_nvml() -> PathBuf {
    built("old/libnvidia-ml.so.1")
}

/// The simulated NCCL. It uses the `libcuda.so.1` that is loaded already, or else the one beside it.
pub fn libnccl() -> PathBuf {
    built("libnccl.so.2")
}

/// A simulated NCCL 2.20, whose communicators do not start with the magic number.
pub fn libnccl_without_magic() -> PathBuf {
    built("2.20/libnccl.so.2")
}

/// A simulated NCCL whose communicators have their size in front of their rank.
pub fn libnccl_with_unknown_layout() -> PathBuf {
    built("unknown/libnccl.so.2")
}

/// A stripped library of another name that has the simulated NCCL in it, and exports its calls.
pub fn framework_with_exported_nccl() -> PathBuf {
    built("libframework.so")
}

/// The same, but only `.symtab` names NCCL's calls.
pub fn framework_with_hidden_nccl() -> PathBuf {
    built("hidden/libframework.so")
}

/// A [`caller`] that has the simulated NCCL in it, with hidden symbols. It needs no `open`.
pub fn caller_with_nccl() -> PathBuf {
    built("caller-with-nccl")
}

/// The stand-in for PyTorch's `libtorch_cpu.so`. sim/README.md lists its calls.
pub fn libtorch() -> PathBuf {
    Libtorch::Current.path()
}

/// The builds of that stand-in.
#[derive(Clone, Copy, Debug)]
pub enum Libtorch {
    Current,
    /// Its symbols have the `std::string` from before C++11, and `c10::optional`.
    OldStrings,
    /// The function that shows a range's id is inlined, so ranges are paired by their order.
    Inlined,
    /// It has no `.symtab`, so only the beginnings of ranges can be seen.
    Stripped,
}

impl Libtorch {
    pub fn path(self) -> PathBuf {
        built(match self {
            Self::Current => "libtorch_cpu.so",
            Self::OldStrings => "old/libtorch_cpu.so",
            Self::Inlined => "inlined/libtorch_cpu.so",
            Self::Stripped => "stripped/libtorch_cpu.so",
        })
    }
}

/// One rank of a Python job on the simulated NCCL.
pub fn training_script() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("train.py")
}

/// A library for custom metrics to measure. Load a libcuda before it.
pub fn collective_library() -> PathBuf {
    built("libcollective.so.1")
}

/// A library that forwards calls to the driver, by how it finds them there.
#[derive(Clone, Copy, Debug)]
pub enum Shim {
    /// It depends on `libcuda.so.1`, and asks for the next definition of each name.
    Next,
    /// It opens `libcuda.so.595`.
    Opens,
    /// It is linked to other calls of `libcuda.so.1` than those that it exports.
    Links,
}

impl Shim {
    pub const ALL: [Self; 3] = [Self::Next, Self::Opens, Self::Links];

    pub fn path(self) -> PathBuf {
        built(&format!("shims/{self:?}.so").to_lowercase())
    }
}

pub fn caller() -> PathBuf {
    built("caller")
}

pub fn empty_probe() -> PathBuf {
    built("empty_probe")
}

pub fn jobs() -> PathBuf {
    built("jobs")
}

/// A program whose threads each stay in one known place.
pub fn parked() -> PathBuf {
    built("parked")
}

/// A program that holds the real libcuda at one place after another.
pub fn stepper() -> PathBuf {
    built("stepper")
}

/// A script for the real PyTorch, which stalls inside `backward()`.
pub fn stalled_backward() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("backward.py")
}

pub fn c_source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("c")
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}
