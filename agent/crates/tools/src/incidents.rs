//! `warpwatch incidents`: what has gone wrong on this host, from the agent's history.

use std::collections::BTreeSet;
use std::io::Write as _;

use anyhow::Result;
use serde::Serialize;
use warpwatch_analysis::incident_text::incidents_text;
use warpwatch_model::history::IncidentsRequest;
use warpwatch_model::incident::Incident;

use crate::client::AgentFlags;
use crate::history::HistoryClient;
use crate::json_line::print_json;
use crate::no_match::{self, Audience};
use crate::selector::SelectorFlags;
use crate::times::{WindowFlags, show_local};

const INCIDENTS_DOCUMENT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct IncidentsFlags {
    #[command(flatten)]
    window: WindowFlags,

    /// Print the incidents as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    select: SelectorFlags,

    #[command(flatten)]
    agent: AgentFlags,
}

#[derive(Serialize)]
struct IncidentsDocument {
    version: u32,
    incidents: Vec<Incident>,
    caveats: BTreeSet<String>,
}

pub fn run(flags: &IncidentsFlags) -> Result<()> {
    flags.window.check()?;
    let mut history = HistoryClient::new(flags.agent.control()?);
    let mut incidents = history.incidents(IncidentsRequest {
        since_timestamp_seconds: flags.window.since,
        until_timestamp_seconds: flags.window.until,
        select: flags.select.selector(),
    })?;
    incidents.sort_by(|a, b| a.timestamp_seconds.total_cmp(&b.timestamp_seconds));
    let (caveats, is_empty) = (history.caveats, incidents.is_empty());
    if flags.json {
        print_json(&IncidentsDocument { version: INCIDENTS_DOCUMENT_VERSION, incidents, caveats })?;
    } else {
        std::io::stdout()
            .write_all(incidents_text(&incidents, &caveats, &show_local).as_bytes())?;
    }
    if !is_empty {
        return Ok(());
    }
    no_match::check_history(&flags.agent, &flags.select.selector(), Audience::of_format(flags.json))
}
