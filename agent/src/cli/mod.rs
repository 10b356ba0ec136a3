//! The command line: one file for each subcommand.

mod client;
mod doctor;
mod export;
mod generate;
mod pause;
mod run;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory as _, Parser};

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
    /// Check this host, with the options of run, and print the fix for each problem
    Doctor(Box<doctor::Flags>),
    /// Show the state of the running agent's sources and exporters
    Status(status::Options),
    /// Export the running agent's metrics once
    Export(export::Options),
    /// Release NVML and every probe, for a GPU reset, a MIG change or a driver upgrade
    Pause(pause::Options),
    /// End a pause, and pick up the devices that are there now
    Resume(client::Connection),
    /// Print the man page, shell completions or the manual's reference
    #[command(hide = true)]
    Generate { product: generate::Product },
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
        Ok(command @ (Command::Run(_) | Command::Doctor(_))) => {
            let flags: Vec<_> =
                std::env::args_os().skip(2).filter(|flag| flag != "--json").collect();
            match (config::resolve(&flags, |name| std::env::var_os(name)), command) {
                (Ok(options), Command::Doctor(flags)) => doctor::run(&options, flags.json),
                (Ok(options), _) => run::run(options),
                (Err(error), _) => return fail(format!("{error:#}"), USAGE_ERROR),
            }
        }
        Ok(Command::Status(options)) => status::run(&options),
        Ok(Command::Export(options)) => export::run(&options),
        Ok(Command::Generate { product }) => {
            generate::write(product, Command::command(), &mut std::io::stdout()).map_err(Into::into)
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
    // As with `| head`.
    let reader_has_left = |error: &anyhow::Error| {
        error.chain().count() == 1
            && error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    };
    match outcome {
        Err(error) if !reader_has_left(&error) => fail(format!("{error:#}"), 1),
        _ => ExitCode::SUCCESS,
    }
}
