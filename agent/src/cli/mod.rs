//! The command line: one file for each subcommand.

mod client;
mod pause;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;

use crate::config::{self, Options};
use crate::{devices, probes};

const USAGE_ERROR: u8 = 2;

/// Shows what every process does on every GPU, as Prometheus metrics.
#[derive(Parser)]
#[command(name = "warpwatch", version)]
enum Command {
    /// Run the agent
    #[command(after_help = "Every option is also a key in the configuration file and a variable: \
        --ring-size is ring-size and WARPWATCH_RING_SIZE. A flag beats a variable, which beats \
        the file.")]
    Run(Box<Options>),
    /// Release NVML and every probe, for a GPU reset, a MIG change or a driver upgrade
    Pause(pause::Options),
    /// End a pause, and pick up the devices that are there now
    Resume(client::Connection),
    /// The child process that polls NVML for the agent
    #[command(name = devices::POLLER_COMMAND, hide = true)]
    NvmlPoller { library: PathBuf },
    /// The child process that the agent tries its probes on
    #[command(name = probes::CANARY_COMMAND, hide = true)]
    Canary,
}

pub fn main() -> ExitCode {
    let fail = |cause: String, status: u8| {
        eprintln!("warpwatch: {cause}");
        ExitCode::from(status)
    };
    let outcome = match Command::try_parse() {
        Ok(Command::Run(_)) => {
            let flags: Vec<_> = std::env::args_os().skip(2).collect();
            match config::resolve(&flags, |name| std::env::var_os(name)) {
                Ok(options) => run::run(options),
                Err(error) => return fail(format!("{error:#}"), USAGE_ERROR),
            }
        }
        Ok(Command::Pause(options)) => pause::pause(&options),
        Ok(Command::Resume(agent)) => pause::resume(&agent),
        Ok(Command::NvmlPoller { library }) => devices::serve_as_poller(&library),
        Ok(Command::Canary) => probes::serve_as_canary(),
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(error) => return fail(config::one_line(&error), USAGE_ERROR),
    };
    outcome.map_or_else(|error| fail(format!("{error:#}"), 1), |()| ExitCode::SUCCESS)
}
