//! Parses the command line, runs the subcommand, and turns its outcome into an exit status.

mod doctor;
mod generate;
mod help;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory as _, FromArgMatches as _, Parser};
use warpwatch_runtime::sys;
use warpwatch_tools::progress::say;
use warpwatch_tools::{
    client, diff, export, import, incidents, jobs, pause, profile, stack, status, top, trace, why,
};

use crate::config::{self, Options, RunningConfig, typos};

const USAGE_ERROR: u8 = 2;
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("SOURCE_COMMIT"), ")");

/// Shows what every process does on every GPU, and says what is wrong.
#[derive(Parser)]
#[command(name = "warpwatch", version = VERSION, help_template = help::TEMPLATE)]
#[command(before_help = help::QUESTIONS, after_help = help::MORE)]
enum Command {
    /// Run the agent
    ///
    /// The probes need root, or the right capabilities. No configuration is needed.
    ///
    /// Every option is also a key in the configuration file and an environment variable:
    /// --ring-size is the key ring-size and the variable WARPWATCH_RING_SIZE. A flag wins over a
    /// variable, and a variable wins over the file.
    #[command(after_help = help::RUN_EXAMPLES)]
    Run(Box<Options>),
    /// Check that the agent can work on this host, and say how to fix each problem
    ///
    /// This command takes the same options as `warpwatch run`, and needs no running agent. It exits
    /// with 1 if a check fails.
    #[command(after_help = help::DOCTOR_EXAMPLES)]
    Doctor(Box<doctor::DoctorFlags>),
    /// Say whether this host is healthy, degraded or failing, and why
    ///
    /// Each finding comes with its evidence and with what to do. The state of each of the agent's
    /// data sources follows.
    #[command(after_help = help::STATUS_EXAMPLES)]
    Status(status::StatusFlags),
    /// Say which rank a stuck job waits for, on which host and at which line
    ///
    /// If the job runs on several hosts, name the other hosts with --peer.
    #[command(after_help = help::WHY_EXAMPLES)]
    Why(Box<why::WhyFlags>),
    /// List past out-of-memory errors, hangs, fatal errors and GPU faults
    #[command(after_help = help::INCIDENTS_EXAMPLES)]
    Incidents(Box<incidents::IncidentsFlags>),
    /// List jobs with their GPU time and energy, or print one job's report
    ///
    /// --since and --until go by the time at which a job ended, or was last seen running. If an
    /// option such as --job selects exactly one job, the command prints that job's full report.
    #[command(after_help = help::JOBS_EXAMPLES)]
    Jobs(Box<jobs::JobsFlags>),
    /// Show this host's findings, jobs and devices, live in the terminal
    Top(top::TopFlags),
    /// Show the Python and native stacks of a job's threads, without stopping the job
    ///
    /// If you select no process, the command reads every process that uses a GPU.
    #[command(after_help = help::STACK_EXAMPLES)]
    Stack(stack::StackFlags),
    /// Record every driver call of a job, and say what holds the job back
    ///
    /// The job does not have to be restarted or changed.
    #[command(after_help = help::PROFILE_EXAMPLES)]
    Profile(Box<profile::ProfileFlags>),
    /// Compare two profiles, and say what changed
    ///
    /// The comparison covers steps, shares of time, kernels and copies. It needs no agent, and
    /// ignores --runtime-dir and --config.
    #[command(after_help = help::DIFF_EXAMPLES)]
    Diff(diff::DiffFlags),
    /// Add an operation's GPU work to a distributed trace
    #[command(subcommand, after_help = help::TRACE_EXAMPLES)]
    Trace(Box<trace::TraceCommand>),
    /// Analyse a saved PyTorch trace, and send its events to the agent as records
    #[command(after_help = help::IMPORT_EXAMPLES)]
    Import(import::ImportFlags),
    /// Print or send the running agent's metrics once
    #[command(after_help = help::EXPORT_EXAMPLES)]
    Export(export::ExportFlags),
    /// Make the agent let go of the driver, for a GPU reset, a MIG change or a driver upgrade
    ///
    /// The command returns once the agent has closed NVML and removed every probe. The agent sees
    /// neither jobs nor devices until the pause ends. Restarting the agent also ends a pause.
    #[command(after_help = help::PAUSE_EXAMPLES)]
    Pause(pause::PauseFlags),
    /// End a pause, so that the agent watches the devices and jobs again
    Resume(client::AgentFlags),
    /// Print the man page, shell completions or the manual's reference
    #[command(hide = true)]
    Generate { product: generate::GeneratedFile },
    /// The child process that polls NVML for the agent
    #[command(name = warpwatch_devices::POLLER_COMMAND, hide = true)]
    NvmlPoller { library: PathBuf },
    /// The child process that the agent tries its probes on
    #[command(name = warpwatch_probes::CANARY_COMMAND, hide = true)]
    Canary,
    /// The child process that reads one process's stacks for the agent
    #[command(name = warpwatch_stacks::STACK_CHILD_COMMAND, hide = true)]
    StackReader,
}

/// A mistake in a health check's command line must not pass for the verdict `failing`.
fn usage_error_status() -> u8 {
    let mut own = std::env::args_os().take_while(|argument| argument != "--");
    // No other flag begins like this, so it also stands for a misspelt one.
    let is_check =
        own.any(|flag| flag.to_ascii_lowercase().as_encoded_bytes().starts_with(b"--ch"));
    if is_check { status::NO_VERDICT } else { USAGE_ERROR }
}

fn parse_command_line() -> Result<Command, clap::Error> {
    let words: Vec<_> = std::env::args_os().collect();
    let mut definition = typos::ignoring_case(Command::command());
    match definition.try_get_matches_from_mut(&words) {
        Ok(matches) => Command::from_arg_matches(&matches),
        Err(error) => Err(typos::with_suggestion(error, &definition, &words[1..])),
    }
}

pub fn main() -> ExitCode {
    // A SIGHUP that comes while the agent starts waits until it can be handled.
    if std::env::args_os().nth(1).is_some_and(|word| word == "run") {
        sys::block_hangups();
    }
    let fail = |cause: String, status: u8| {
        say(format_args!("warpwatch: {cause}"));
        ExitCode::from(status)
    };
    // `profile` and `trace run` pass on that of the user's command, and `status --check` a verdict.
    let mut exit_status = 0;
    let outcome = match parse_command_line() {
        Ok(command @ (Command::Run(_) | Command::Doctor(_))) => {
            // The flags are parsed again, with the file and the variables as their defaults.
            let flags: Vec<_> =
                std::env::args_os().skip(2).filter(|flag| flag != "--json").collect();
            let config = RunningConfig::read(&flags, |name| std::env::var_os(name));
            match (config, command) {
                (config, Command::Doctor(flags)) => {
                    doctor::run(config.map(|config| config.options), &flags)
                }
                (Ok(config), _) => run::run(config),
                (Err(error), _) => return fail(format!("{error:#}"), USAGE_ERROR),
            }
        }
        Ok(Command::Status(options)) => status::run(&options).map(|status| exit_status = status),
        Ok(Command::Why(options)) => why::run(&options),
        Ok(Command::Incidents(options)) => incidents::run(&options),
        Ok(Command::Jobs(options)) => jobs::run(&options),
        Ok(Command::Top(options)) => top::run(&options),
        Ok(Command::Stack(options)) => stack::run(&options),
        Ok(Command::Profile(options)) => profile::run(&options).map(|status| exit_status = status),
        Ok(Command::Trace(command)) => trace::run(&command).map(|status| exit_status = status),
        Ok(Command::Diff(options)) => diff::run(&options),
        Ok(Command::Import(options)) => import::run(&options),
        Ok(Command::Export(options)) => export::run(&options),
        Ok(Command::Generate { product }) => {
            generate::write(product, Command::command(), &mut std::io::stdout()).map_err(Into::into)
        }
        Ok(Command::Pause(options)) => pause::pause(&options),
        Ok(Command::Resume(agent)) => pause::resume(&agent),
        Ok(Command::NvmlPoller { library }) => warpwatch_devices::serve_as_poller(&library),
        Ok(Command::Canary) => warpwatch_probes::serve_as_canary(),
        Ok(Command::StackReader) => warpwatch_stacks::serve_as_stack_child(),
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(error) => return fail(config::one_line(&error), usage_error_status()),
    };
    // It is no failure if the reader of standard output has left, as with `| head`.
    let reader_has_left = |error: &anyhow::Error| {
        error.chain().count() == 1
            && error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    };
    match outcome {
        Err(error) if !reader_has_left(&error) => fail(format!("{error:#}"), 1),
        _ => ExitCode::from(exit_status),
    }
}
