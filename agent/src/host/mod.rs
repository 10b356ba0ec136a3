//! The host's processes and files. The only user of /proc.

mod cgroup;
mod libraries;
mod mappings;
mod process;
mod system;
mod visibility;

pub use cgroup::Workload;
pub use libraries::find_library;
pub use mappings::{Mapping, all_pids, executable_mappings, own_file_offset, users_of};
pub use process::{ListedId, ProcessInfo, start_lookups};
pub use system::{
    device_major, has_kprobes, machine, module_instance, online_cpus, perf_event_paranoid,
    pid_namespace,
};
pub use visibility::Visibility;
