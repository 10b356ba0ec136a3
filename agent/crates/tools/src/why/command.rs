//! The flags of `warpwatch why`, and which agents they have it ask.

use std::io::Write as _;
use std::path::PathBuf;

use anyhow::{Result, bail};
use warpwatch_analysis::why::{explain, explanation_text};
use warpwatch_model::capture::{Selector, SelectorChoices};
use warpwatch_model::explanation::{GatheredReports, UnansweredPeer};
use warpwatch_model::host_report::{Activity, HostReport, ProcessReport, SelectedHostReport};

use super::peers::{PeerFlags, Peers};
use super::saved;
use crate::client::{AgentClient, AgentFlags, QUICK_TIMEOUT};
use crate::no_match::{Audience, GPU_PROCESS};
use crate::selector::SelectorFlags;

const HAS_ENDED: &str = "that job has ended; `warpwatch jobs` and `warpwatch incidents` say how";

#[derive(clap::Args)]
pub struct WhyFlags {
    /// Print the answer as JSON, which --from can read
    #[arg(long)]
    json: bool,

    /// Merge the answers that `warpwatch why --json` wrote to these files
    ///
    /// Use this when you cannot reach the other hosts' agents. The name - means standard input. The
    /// local agent is asked too only if you give --runtime-dir or --config.
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,

    #[command(flatten)]
    peers: PeerFlags,

    #[command(flatten)]
    select: SelectorFlags,

    #[command(flatten)]
    agent: AgentFlags,
}

pub fn run(flags: &WhyFlags) -> Result<()> {
    let selector = flags.select.selector();
    let peers = Peers::new(&flags.peers)?;
    let mut gathered = GatheredReports::default();
    for path in &flags.from {
        saved::read(path, &mut gathered)?;
    }
    let local_agent = local_agent(flags)?;
    let ask_local = || {
        let ask = |agent: &AgentClient| agent.call("/v1/ranks", &selector, QUICK_TIMEOUT);
        local_agent.as_ref().map(ask)
    };
    let (local, of_peers) = std::thread::scope(|scope| {
        let local = scope.spawn(ask_local);
        let of_peers = peers.ask_all();
        (local.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), of_peers)
    });
    let of_peers = of_peers?;
    gathered.hosts.extend(of_peers.hosts);
    gathered.unanswered.extend(of_peers.unanswered);

    let mut local_selection = None;
    match local {
        Some(Ok(SelectedHostReport { report, selected_pids })) => {
            local_selection = Some((report.hostname.clone(), selected_pids));
            gathered.hosts.push(report);
        }
        Some(Err(error)) if flags.from.is_empty() && peers.is_empty() => return Err(error),
        Some(Err(error)) => gathered
            .unanswered
            .push(UnansweredPeer { peer: "the local agent".into(), error: format!("{error:#}") }),
        None => {}
    }
    if let (true, Some(UnansweredPeer { peer, error })) =
        (gathered.hosts.is_empty(), gathered.unanswered.first())
    {
        bail!("no agent answered; {peer}: {error}");
    }

    let is_selected = |host: &HostReport, process: &ProcessReport| {
        let has_pid = |pid| match &local_selection {
            Some((hostname, pids)) => *hostname == host.hostname && pids.contains(&process.pid),
            None => process.pid == pid,
        };
        selector.matches_numbered(&process.workload, process.slurm_job_id)
            && selector.pid.is_none_or(has_pid)
    };
    let processes = gathered.hosts.iter().flat_map(|host| &host.processes);
    let choices =
        SelectorChoices::new(&selector, processes.map(|one| (Some(one.pid), &one.workload)));
    let has_ended = gathered.hosts.iter().any(|host| {
        let mut selected = host.processes.iter().filter(|process| is_selected(host, process));
        selected.any(|process| process.activity == Activity::Exited)
    });
    let mut explanation = explain(gathered, is_selected);
    let matches_nothing = explanation.jobs.is_empty() && selector != Selector::default();
    if matches_nothing {
        explanation.summary = "No GPU process that the agents know matches.".into();
    }
    let mut out = std::io::BufWriter::new(std::io::stdout());
    if flags.json {
        // One line for each answer keeps those of many hosts apart where srun writes them together.
        out.write_all(&serde_json::to_vec(&explanation)?)?;
        writeln!(out)?;
    } else {
        out.write_all(explanation_text(&explanation).as_bytes())?;
    }
    out.flush()?;
    let audience = Audience::of_format(flags.json);
    match (matches_nothing, has_ended) {
        (false, _) => Ok(()),
        (true, true) => audience.refuse_because(HAS_ENDED),
        (true, false) => audience.refuse(&choices, GPU_PROCESS),
    }
}

/// A login node or a laptop has no agent, and there the peers and the files are enough.
fn local_agent(flags: &WhyFlags) -> Result<Option<AgentClient>> {
    if flags.agent.is_named() || (flags.from.is_empty() && flags.peers.is_empty()) {
        return flags.agent.control().map(Some);
    }
    let is_usable = |agent: &AgentClient| {
        matches!(agent, AgentClient::Socket(path)
            if rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok())
    };
    Ok(flags.agent.control().ok().filter(|agent| flags.from.is_empty() && is_usable(agent)))
}
