//! The simulator's files, and handles that drive it and the agent, for the tests, the demo and
//! the benchmark. Never linked into the agent.

mod agent;
mod caller;
mod cgroups;
mod gpus;
mod journal;
mod outside;
mod page;
mod process;
mod prometheus;
pub mod reference;
pub mod seeds;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use agent::Agent;
pub use caller::Caller;
pub use cgroups::Cgroups;
pub use gpus::Gpus;
pub use journal::{Journal, kernel_taint};
pub use outside::Outside;
pub use page::{Page, Sample};
pub use process::Process;
pub use prometheus::{Prometheus, free_address};

/// Far longer than anything should take: reaching it is a failure, not a measurement. In a guest
/// on a slow host, an agent can take a minute to start.
pub const PATIENCE: Duration = Duration::from_secs(180);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Set in an emulated machine, where a test may load modules and write to the kernel's log.
pub const IN_GUEST_VARIABLE: &str = "TEST_IN_GUEST";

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

/// The simulated driver's UUID for a GPU.
pub fn uuid(index: u8) -> String {
    let bytes = |count| format!("{:x}", 0xa0 + index).repeat(count);
    format!("GPU-{}", [4, 2, 2, 2, 6].map(bytes).join("-"))
}

pub fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

/// Fails unless this file of the repository has these contents. `UPDATE_GOLDEN=1` rewrites it.
pub fn assert_golden(name: &str, contents: &str) {
    let path = repository().join(name);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        assert!(std::fs::write(&path, contents).is_ok(), "cannot write {name}");
    }
    let is_current = std::fs::read_to_string(path).is_ok_and(|text| text == contents);
    assert!(is_current, "{name} is out of date: set UPDATE_GOLDEN=1, and review the diff");
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Tries again and again until `attempt` succeeds, or returns its last error.
pub fn eventually<T>(mut attempt: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    // On an emulated machine, asking without rest would take the CPU from what is awaited.
    let pause = || (began.elapsed() / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    loop {
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => std::thread::sleep(pause()),
            outcome => return outcome,
        }
    }
}

/// Makes a property test try the same cases on every run.
#[cfg(feature = "proptest")]
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
