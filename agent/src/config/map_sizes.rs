//! The options that size the probes' hash maps.

use agent_common::maps::{MAX_PROCESSES, MAX_SPILLS, MAX_THREADS};

use super::values;

/// The kernel allocates each map whole when the probes load.
#[derive(clap::Args, Clone, Copy, Debug, PartialEq)]
#[command(about = None, long_about = None)]
pub struct MapSizeFlags {
    /// Traced processes that can be alive at once; the calls of any more are lost
    #[arg(long, value_name = "COUNT", default_value_t = MAX_PROCESSES, value_parser = values::map_size)]
    pub process_map_size: usize,

    /// Traced threads that can be alive at once; the calls of any more have no result
    #[arg(long, value_name = "COUNT", default_value_t = MAX_THREADS, value_parser = values::map_size)]
    pub thread_map_size: usize,

    /// Counters for calls that find the ring full, one for each process, call, stream and result
    #[arg(long, value_name = "COUNT", default_value_t = MAX_SPILLS, value_parser = values::map_size)]
    pub spill_map_size: usize,

    /// Calls of custom duration metrics that can be in flight at once
    #[arg(long, value_name = "COUNT", default_value_t = 8192, value_parser = values::map_size)]
    pub duration_map_size: usize,
}
