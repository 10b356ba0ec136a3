//! The host's processes, tenants and files. The only user of /proc.

mod cgroup;
mod libraries;
mod load;
mod lookups;
mod mappings;
mod names;
pub mod pod_resources;
mod process;
mod root;
mod system;
mod tenants;
mod visibility;

pub use cgroup::Cgroup;
pub use libraries::{find_library, find_program};
pub use load::{HostLoad, process_load, start_watching_load};
pub use lookups::{Lookup, start_lookups};
pub use mappings::{Mapping, all_pids, executable_mappings, own_file_offset, users_of};
pub use process::{ListedId, ProcessInfo};
use root::Root;
pub use system::{
    device_major, has_kprobes, ignores_signal, machine, module_instance, online_cpus,
    own_bpf_map_bytes, perf_event_paranoid, pid_namespace,
};
pub use tenants::{Tenants, Workload};
pub use visibility::Visibility;
