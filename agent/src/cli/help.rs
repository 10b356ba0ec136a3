//! The parts of the help that are laid out by hand: which command answers which question, and the
//! examples. What a command or an option does is in its doc comment.

/// Puts the questions ahead of the list of commands.
pub const TEMPLATE: &str =
    "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";

pub const QUESTIONS: &str = "\
Which command answers your question?
  Can the agent work on this host?            warpwatch doctor
  Is anything wrong right now?                warpwatch status
  Who is using each GPU?                      warpwatch top
  Which rank does a stuck job wait for?       warpwatch why
  What ran out of memory or failed earlier?   warpwatch incidents
  Why is a job slow?                          warpwatch profile
  What changed since the job was fast?        warpwatch diff
  Who used how much GPU time?                 warpwatch jobs";

pub const MORE: &str = "\
Most commands ask a running agent, and need root. `warpwatch run` starts the agent.
`warpwatch COMMAND --help` explains a command and its options.";

/// Every list of examples starts with this line. The rest is shell code, indented by two spaces.
pub const EXAMPLES_HEADING: &str = "Examples:\n";

pub const RUN_EXAMPLES: &str = "\
Examples:
  # Serve the metrics to other hosts too.
  sudo warpwatch run --listen :9477

  # Start with one namespace, and limit the overhead.
  sudo warpwatch run --include namespace=research --overhead-budget 1%";

pub const DOCTOR_EXAMPLES: &str = "\
Examples:
  # Check the host and a configuration file before you start the agent.
  sudo warpwatch doctor --config new-config.toml";

pub const STATUS_EXAMPLES: &str = "\
Examples:
  # Ask the agent on another host, which has to serve its port to this one.
  warpwatch status --address node-1:9477

  # Tell a scheduler whether to drain this node.
  warpwatch status --check --host-only";

pub const WHY_EXAMPLES: &str = "\
Examples:
  # Explain every job on this host.
  sudo warpwatch why

  # Explain Slurm job 77, which also runs on two other hosts.
  sudo warpwatch why --job 77 --peer node-1,node-2";

pub const INCIDENTS_EXAMPLES: &str = "\
Examples:
  # List what went wrong in the last 12 hours.
  sudo warpwatch incidents --since 12h

  # List the incidents of one pod.
  sudo warpwatch incidents --pod team-a/trainer";

pub const JOBS_EXAMPLES: &str = "\
Examples:
  # Print the report of Slurm job 77.
  sudo warpwatch jobs --job 77

  # Add up each user's GPU time in one month, for a spreadsheet.
  sudo warpwatch jobs --since 2026-11 --until 2026-12 --by user --csv";

pub const STACK_EXAMPLES: &str = "\
Examples:
  # Show where a process and its descendants are in their code.
  sudo warpwatch stack --pid 4242";

pub const PROFILE_EXAMPLES: &str = "\
Examples:
  # Profile a running job for 10 seconds.
  sudo warpwatch profile --job 77 --duration 10s --output today.json

  # Profile a command from start to end, and run it as yourself.
  sudo warpwatch profile -- sudo -u \"$USER\" python train.py";

pub const DIFF_EXAMPLES: &str = "\
Examples:
  # Compare two profiles that `warpwatch profile --output` wrote.
  warpwatch diff last-week.json today.json";

pub const TRACE_EXAMPLES: &str = "\
Examples:
  # Trace one epoch of a running job.
  id=$(sudo warpwatch trace start epoch-3 --job 77)
  sudo warpwatch trace finish \"$id\"

  # Trace a command.
  sudo warpwatch trace run evaluate -- python evaluate.py";

pub const IMPORT_EXAMPLES: &str = "\
Examples:
  # Analyse a trace on a machine that has no agent.
  warpwatch import --no-send trace.json.gz";

pub const EXPORT_EXAMPLES: &str = "\
Examples:
  # Save everything that the agent knows now.
  sudo warpwatch export --format json --output snapshot.json";

pub const PAUSE_EXAMPLES: &str = "\
Examples:
  # Reset the GPUs.
  sudo warpwatch pause
  sudo nvidia-smi --gpu-reset
  sudo warpwatch resume";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory as _, Parser as _};

    use crate::cli::Command;

    #[test]
    fn every_example_is_a_command_line_that_is_accepted() {
        let definition = Command::command();
        let texts = definition.get_subcommands().filter_map(clap::Command::get_after_help);
        let texts: Vec<_> = texts.map(ToString::to_string).collect();
        assert!(!texts.is_empty());
        for text in &texts {
            let lines = text.strip_prefix(super::EXAMPLES_HEADING).unwrap().lines();
            for line in lines.filter(|line| !line.trim_start().starts_with('#')) {
                let Some(start) = line.find("warpwatch ") else { continue };
                let words = line[start..].trim_end_matches(')').split(' ');
                if let Err(error) = Command::try_parse_from(words) {
                    panic!("{line}: {error}");
                }
            }
        }
    }
}
