//! The simulator's files, and handles that drive it and the agent, for the tests, the demo and
//! the benchmark. Never linked into the agent.

mod agent;
mod alert_case;
mod caller;
mod cgroups;
mod files;
mod free_address;
mod gpus;
mod journal;
mod load;
mod nccl;
mod outside;
mod page;
mod process;
mod prometheus;
mod pythons;
pub mod reference;
pub mod seeds;
mod wait;

pub use agent::Agent;
pub use alert_case::{AlertCase, Scrape};
pub use caller::Caller;
pub use cgroups::Cgroups;
pub use files::{
    Libtorch, Shim, c_source, caller, caller_with_nccl, collective_library, empty_probe,
    framework_with_exported_nccl, framework_with_hidden_nccl, jobs, libcuda,
    libcuda_with_push_prologue, libcuda_with_shared_address, libcuda_with_tail_jumps, libnccl,
    libnccl_with_unknown_layout, libnccl_without_magic, libtorch, nvml, old_nvml, parked,
    repository, small_libcuda, small_libcuda_with_push_prologue, small_libcuda_with_tail_jumps,
    stalled_backward, stepper, training_script,
};
pub use free_address::free_address;
pub use gpus::{Gpus, PCI_GPU, add_pci_function};
pub use journal::{Journal, kernel_taint};
pub use load::{Load, LoadReport, Pacing};
pub use nccl::{NCCL_FOLDER_VARIABLE, SimulatedCommunicator};
pub use outside::Outside;
pub use page::{Page, Sample};
pub use process::Process;
pub use prometheus::Prometheus;
pub use pythons::{KNOWN_PYTHONS, MadeUpPython, UNKNOWN_PYTHON, cpython};
pub use wait::{PATIENCE, eventually};

/// Set in an emulated machine, where a test may load modules and write to the kernel's log.
pub const IN_GUEST_VARIABLE: &str = "TEST_IN_GUEST";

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

/// Makes a property test try the same cases on every run.
#[cfg(feature = "proptest")]
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
