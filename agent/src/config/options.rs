//! The options of `warpwatch run`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use strum::VariantArray as _;
use warpwatch_model::custom_metric::{CustomMetric, RecordMetric};
use warpwatch_model::pod_labels::{self, PodLabelKeys};
use warpwatch_model::probes::ResultsMode;
use warpwatch_model::sampling::OverheadBudget;
use warpwatch_model::scope::ScopeRule;
use warpwatch_model::stack::StackMode;
use warpwatch_probes::{IoctlMode, LinkMode, ProbeMode};
use warpwatch_tools::config_file::{DEFAULT_LISTEN, DEFAULT_RUNTIME_DIR};
use warpwatch_tools::flag_values;

use super::headings::{FILES, HANGS, HOST, LIMITS, PROBES, SERVING};
use super::map_sizes::MapSizeFlags;
use super::values;

/// How the help shows the value of `--include` and `--exclude`.
const SCOPE_RULE: &str = "KEY=GLOB";

/// Every option is also a key in the configuration file and a WARPWATCH_* variable. A flag beats
/// a variable, which beats the file.
#[derive(Args, Clone, Debug, PartialEq)]
#[command(args_override_self = true)]
pub struct Options {
    /// Read options from this TOML file [default: /etc/warpwatch/config.toml, if present]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Serve the metrics and the live page at this address
    ///
    /// An address with no host, such as :9477, means every IPv4 address.
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN, value_parser = flag_values::address, help_heading = SERVING)]
    pub listen: SocketAddr,

    /// Also serve at this address; can be repeated
    ///
    /// Every address has the same routes and access control. If the address is in use, the agent
    /// starts anyway and takes the address once it is free.
    #[arg(long, value_name = "ADDR", value_delimiter = ',', value_parser = flag_values::address, help_heading = SERVING)]
    pub also_listen: Vec<SocketAddr>,

    /// Read the settings for TLS, client certificates and passwords from this YAML file
    ///
    /// The format is that of Prometheus's exporter-toolkit. The agent notices changes to the file
    /// within about a second.
    #[arg(long, value_name = "FILE", alias = "web.config.file", help_heading = SERVING)]
    pub web_config: Option<PathBuf>,

    /// Also write the metrics to this file, for node_exporter's textfile collector
    ///
    /// The file's folder has to exist.
    #[arg(long, value_name = "FILE", help_heading = SERVING)]
    pub textfile: Option<PathBuf>,

    /// Write the --textfile this often
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = flag_values::interval, help_heading = SERVING)]
    pub textfile_interval: Duration,

    /// Also serve dcgm-exporter's metrics, with its names, units and labels
    #[arg(long, default_value = "off", num_args = 0..=1, default_missing_value = "on", action = ArgAction::Set, value_parser = values::switch(), help_heading = SERVING)]
    pub dcgm_names: bool,

    /// Keep the agent's Unix sockets in this folder
    ///
    /// The other commands reach the agent through these sockets. If the folder cannot be used, or
    /// another agent is using it, the agent starts anyway and takes the folder when it can.
    #[arg(long, value_name = "DIR", default_value = DEFAULT_RUNTIME_DIR, help_heading = FILES)]
    pub runtime_dir: PathBuf,

    /// Also serve records.sock in this folder
    ///
    /// Applications send their own measurements to that socket. The folder holds nothing else, so
    /// you can mount it into their containers.
    #[arg(long, value_name = "DIR", help_heading = FILES)]
    pub records_dir: Option<PathBuf>,

    /// Keep the history of jobs and incidents in this folder
    ///
    /// If the folder cannot be used, or another agent is using it, the agent starts anyway and
    /// takes the folder when it can.
    #[arg(long, value_name = "DIR", default_value = "/var/lib/warpwatch", help_heading = FILES)]
    pub state_dir: PathBuf,

    /// Keep jobs and incidents in the history for this long
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = values::retention, help_heading = FILES)]
    pub history_retention: Duration,

    /// Limit the history to this size on disk, from 1MiB to 1TiB
    ///
    /// When the history is full, the oldest entries are removed.
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::history_size, help_heading = FILES)]
    pub history_size: u64,

    /// Trace only this copy of libcuda; can be repeated
    ///
    /// Without this option, the agent finds the libraries that processes load. With it, the agent
    /// looks for no library at all, not even NVRTC, so name NCCL and PyTorch with --libnccl and
    /// --libtorch. If the file is missing, the agent waits for it.
    #[arg(long, value_name = "FILE", help_heading = HOST)]
    pub libcuda: Vec<PathBuf>,

    /// Also trace NCCL in this file; can be repeated
    ///
    /// The agent normally finds NCCL by itself. You need this option together with --libcuda.
    #[arg(long, value_name = "FILE", help_heading = HOST)]
    pub libnccl: Vec<PathBuf>,

    /// Also follow PyTorch's training steps in this libtorch_cpu.so; can be repeated
    ///
    /// The agent normally finds PyTorch by itself. You need this option together with --libcuda.
    #[arg(long, value_name = "FILE", help_heading = HOST)]
    pub libtorch: Vec<PathBuf>,

    /// Read the GPUs through this NVML library [default: found on the host]
    #[arg(long, value_name = "FILE", help_heading = HOST)]
    pub nvml: Option<PathBuf>,

    /// Read Rebellions NPUs with this rbln-smi program [default: found on PATH or on the host]
    #[arg(long, value_name = "FILE", help_heading = HOST)]
    pub rbln_smi: Option<PathBuf>,

    /// Read the driver's Xid errors from this kernel log, or a copy of it [default: /dev/kmsg]
    #[arg(long, value_name = "FILE", help_heading = HOST)]
    pub kernel_log: Option<PathBuf>,

    /// Ask the kubelet's pod-resources API at this socket [default: found on the host]
    #[arg(long, value_name = "FILE", help_heading = HOST)]
    pub kubelet_socket: Option<PathBuf>,

    /// Add these labels of pods to gpu_workload_info; can be repeated
    ///
    /// For example, --pod-labels team puts each pod's label team into the metric as label_team.
    #[arg(long, value_name = "KEY,...", help_heading = HOST)]
    pub pod_labels: Vec<PodLabelKeys>,

    /// Read --pod-labels from the container runtime at this socket [default: found on the host]
    #[arg(long, value_name = "FILE", help_heading = HOST)]
    pub cri_socket: Option<PathBuf>,

    /// Look for the host's files under this folder, when the agent runs in a container
    ///
    /// The folder is not put in front of /proc, /sys or the paths that you give in other options.
    #[arg(long, value_name = "DIR", default_value = "/", help_heading = HOST)]
    pub host_root: PathBuf,

    /// Use this as the value of the hostname label [default: the host's name]
    #[arg(long, value_name = "NAME", value_parser = values::label, help_heading = SERVING)]
    pub hostname: Option<String>,

    /// Read the GPUs and NPUs this often, from 10ms to 24h
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = flag_values::interval, help_heading = HOST)]
    pub device_interval: Duration,

    /// Call a process stuck after it has made no progress for this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = flag_values::interval, help_heading = HANGS)]
    pub stuck_after: Duration,

    /// Choose when the agent reads the stacks of a job's threads
    ///
    /// With on-request, the agent reads them only for `warpwatch stack` and `warpwatch why`. With
    /// auto, it also saves them once a job has been stuck for a minute. With off, it never reads
    /// them.
    #[arg(long, value_parser = flag_values::one_of(StackMode::VARIANTS), default_value = "auto", help_heading = HANGS)]
    pub stacks: StackMode,

    /// Also give stacks to `warpwatch why --peer`, on the HTTP port
    ///
    /// Stacks show your tenants' code, so this option needs a --web-config that asks for a password
    /// or a client certificate.
    #[arg(long, default_value = "off", num_args = 0..=1, default_missing_value = "on", action = ArgAction::Set, value_parser = values::switch(), help_heading = HANGS)]
    pub serve_stacks: bool,

    /// Choose whether the agent attaches its eBPF probes
    ///
    /// With auto, the probes are on for x86-64 and off for arm64, where uprobes have been reported
    /// to crash GPU jobs. Without probes the agent still reads the devices, but it sees no calls.
    #[arg(long, value_parser = flag_values::one_of(ProbeMode::VARIANTS), default_value = "auto", help_heading = PROBES)]
    pub probes: ProbeMode,

    /// Trace only the processes that match this rule, such as `namespace=ml-*`; can be repeated
    ///
    /// A process is traced if it matches any of the rules. The keys are namespace, pod, container,
    /// slurm_job, unit, comm and user. The pattern has to match the whole value, and can have `*`,
    /// `?` and `[a-z]`.
    #[arg(long, value_name = SCOPE_RULE, help_heading = PROBES)]
    pub include: Vec<ScopeRule>,

    /// Do not trace the processes that match this rule, such as `comm=triton*`; can be repeated
    ///
    /// The rules are written as for --include, and win over it. The probes do not slow the
    /// launches, copies and waits of an excluded process.
    #[arg(long, value_name = SCOPE_RULE, help_heading = PROBES)]
    pub exclude: Vec<ScopeRule>,

    /// Limit the probes to this share of any thread's time, such as 1% [default: no limit]
    ///
    /// When a process goes over the limit, the agent samples its most frequent calls, and their
    /// counts become estimates.
    #[arg(long, value_name = "PERCENT", help_heading = PROBES)]
    pub overhead_budget: Option<OverheadBudget>,

    /// Limit the probes on PyTorch to this share of a process's time
    ///
    /// These probes follow PyTorch's profiler ranges to measure training steps. When a process goes
    /// over the limit, they are on for only a small part of the time. The process then still has
    /// step times, but no counters of steps.
    #[arg(long, value_name = "PERCENT", default_value = "0.1%", help_heading = PROBES)]
    pub range_budget: OverheadBudget,

    /// Choose which frequent calls also have their result and duration recorded
    ///
    /// This concerns launches, asynchronous copies, memsets and context switches. They are counted
    /// in every mode, and recording a result doubles the cost of a call.
    ///
    /// With adaptive, the agent records every result until the calls become very frequent, and then
    /// a sample. With all, it records every result. With off, it records none of these results,
    /// except during a profile. With none, it records the result of no call of any kind, so it also
    /// sees no kernel names, allocations or waits.
    #[arg(long, value_parser = flag_values::one_of(ResultsMode::VARIANTS), default_value = "adaptive", help_heading = PROBES)]
    pub results: ResultsMode,

    /// Choose how the agent traces ioctls to the NVIDIA driver
    ///
    /// With kprobe, no other system call is slowed. With tracepoint, every system call on the host
    /// is slowed. With auto, the agent uses kprobes if it can, and otherwise uses tracepoints while
    /// there is GPU work.
    #[arg(long, value_parser = flag_values::one_of(IoctlMode::VARIANTS), default_value = "auto", help_heading = PROBES)]
    pub ioctls: IoctlMode,

    /// Choose how the probes are attached
    ///
    /// With auto, the agent uses multi-uprobe links if the kernel has them, as Linux does from 6.6.
    /// With classic, it attaches each probe on its own, and removing the probes takes much longer.
    #[arg(long, value_parser = flag_values::one_of(LinkMode::VARIANTS), default_value = "auto", help_heading = PROBES)]
    pub links: LinkMode,

    /// Set the size of the buffer that carries events from the probes to the agent
    ///
    /// The size is rounded up to a power of two from 64KiB to 1GiB. A larger buffer helps with
    /// bursts of calls.
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = values::ring_size, help_heading = LIMITS)]
    pub ring_size: u32,

    #[command(flatten)]
    pub map_sizes: MapSizeFlags,

    /// Give at most this many processes their own series
    ///
    /// Processes that have just exited count too. The rest are added up under pid="other".
    #[arg(long, value_name = "COUNT", default_value = "1024", value_parser = values::limit, help_heading = LIMITS)]
    pub max_processes: usize,

    /// Give at most this many workloads their own series
    ///
    /// A workload is a container, a Slurm job or a systemd unit. The rest are added up under
    /// unit="other".
    #[arg(long, value_name = "COUNT", default_value = "256", value_parser = values::limit, help_heading = LIMITS)]
    pub max_workloads: usize,

    /// Give at most this many GPU kernels in each workload their own series
    ///
    /// The rest are added up under kernel="other".
    #[arg(long, value_name = "COUNT", default_value = "64", value_parser = values::limit, help_heading = LIMITS)]
    pub max_kernels: usize,

    /// Keep a process's counters for this long after it exits
    ///
    /// Keep this longer than the scrape interval, so that Prometheus sees the final counts.
    #[arg(long, value_name = "TIME", default_value = "90s", value_parser = flag_values::interval, help_heading = LIMITS)]
    pub process_retention: Duration,

    /// Append every event from the probes to this file as JSON Lines, for debugging
    ///
    /// The agent stops writing when the file has 1 GiB. To rotate the file, rename it and send the
    /// agent SIGHUP.
    #[arg(long, value_name = "FILE", help_heading = PROBES)]
    pub event_log: Option<PathBuf>,

    /// Log messages of this level and above
    #[arg(long, value_enum, default_value = "info")]
    pub log_level: LogLevel,

    /// Custom metrics have no flags. Only the file can define them.
    #[arg(skip)]
    pub custom_metrics: &'static [CustomMetric],
    #[arg(skip)]
    pub record_metrics: &'static [RecordMetric],
}

impl Options {
    /// Maps each key of `--pod-labels` to its name in metrics.
    pub fn pod_label_names(&self) -> anyhow::Result<BTreeMap<String, String>> {
        pod_labels::names_by_key(&self.pod_labels)
            .map_err(|cause| anyhow::anyhow!("--pod-labels: {cause}"))
    }

    /// Fails if one option needs another that is not set.
    pub fn check_combinations(&self) -> anyhow::Result<()> {
        if self.serve_stacks {
            anyhow::ensure!(
                self.web_config.is_some(),
                "--serve-stacks needs a --web-config that asks for a password or a certificate"
            );
            let reads_stacks = self.stacks != StackMode::Off;
            anyhow::ensure!(reads_stacks, "--serve-stacks cannot be used with --stacks off");
        }
        Ok(())
    }

    /// Fails if the agent cannot start with these options on this host.
    pub fn check(&self) -> anyhow::Result<()> {
        self.check_combinations()?;
        anyhow::ensure!(
            self.host_root.is_dir(),
            "--host-root {} is not a folder",
            self.host_root.display()
        );
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl From<LogLevel> for log::LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::Error,
            LogLevel::Warn => Self::Warn,
            LogLevel::Info => Self::Info,
            LogLevel::Debug => Self::Debug,
        }
    }
}
