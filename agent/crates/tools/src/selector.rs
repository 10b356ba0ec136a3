//! The flags that choose the processes of a profile or a trace.

use clap::builder::NonEmptyStringValueParser;
use warpwatch_model::capture::Selector;

const HEADING: &str = "Selecting processes";

/// A process has to match every flag that is given. With no flag, every process matches.
#[derive(clap::Args)]
pub struct SelectorFlags {
    /// Select this process and its descendants
    ///
    /// If you give several options that select processes, a process has to match all of them.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), help_heading = HEADING)]
    pid: Option<u32>,

    /// Select the processes of this pod
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = NonEmptyStringValueParser::new(), help_heading = HEADING)]
    pod: Option<String>,

    /// Select the processes of this container, by the name that it has in the metrics
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), help_heading = HEADING)]
    container: Option<String>,

    /// Select the processes of this Slurm job, by its number or its SLUID
    #[arg(long, alias = "slurm-job", value_name = "ID", value_parser = NonEmptyStringValueParser::new(), help_heading = HEADING)]
    job: Option<String>,

    /// Select the processes of this systemd unit
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), help_heading = HEADING)]
    unit: Option<String>,
}

impl SelectorFlags {
    pub fn selector(&self) -> Selector {
        Selector {
            pid: self.pid,
            pod: self.pod.clone(),
            container: self.container.clone(),
            job: self.job.clone(),
            unit: self.unit.clone(),
            ..Selector::default()
        }
    }
}
