//! The options that size the probes' hash maps.

use agent_common::maps::{MAX_PROCESSES, MAX_SPILLS, MAX_THREADS};

use super::headings::LIMITS;
use super::values;

/// The kernel allocates each map whole when the probes load.
#[derive(clap::Args, Clone, Copy, Debug, PartialEq)]
#[command(about = None, long_about = None)]
pub struct MapSizeFlags {
    /// Make room in the kernel for this many traced processes at once
    ///
    /// The calls of any further process are not counted.
    #[arg(long, value_name = "COUNT", default_value_t = MAX_PROCESSES, value_parser = values::map_size, help_heading = LIMITS)]
    pub process_map_size: usize,

    /// Make room in the kernel for this many traced threads at once
    ///
    /// The calls of any further thread are counted without their results.
    #[arg(long, value_name = "COUNT", default_value_t = MAX_THREADS, value_parser = values::map_size, help_heading = LIMITS)]
    pub thread_map_size: usize,

    /// Make room in the kernel for this many overflow counters
    ///
    /// When the buffer of --ring-size is nearly full, the probes count calls in these counters
    /// instead. Each combination of process, call, stream and result takes one counter.
    #[arg(long, value_name = "COUNT", default_value_t = MAX_SPILLS, value_parser = values::map_size, help_heading = LIMITS)]
    pub spill_map_size: usize,

    /// Make room in the kernel for this many unfinished calls of custom duration metrics
    #[arg(long, value_name = "COUNT", default_value_t = 8192, value_parser = values::map_size, help_heading = LIMITS)]
    pub duration_map_size: usize,
}
