//! The main loop of `warpwatch top`, which fetches overviews, reads keys and redraws the screen.

use std::io::{IsTerminal as _, Write as _};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use rustix::process::Signal;
use warpwatch_model::overview::Overview;

use super::layout::draw;
use super::monitor::OverviewMonitor;
use super::older_agent;
use super::view_state::ViewState;
use crate::client::{AgentClient, ReadOnlyAgentFlags};
use crate::flag_values;
use crate::signals::CaughtSignals;

/// A signal or a new overview is noticed within this time.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The figures count as old once an answer is this late, which is long before its request fails.
const LATE_ANSWER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct TopFlags {
    /// Ask the agent for new figures this often
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = flag_values::interval)]
    interval: Duration,

    /// Print the findings, devices, jobs and processes once as JSON, and exit
    ///
    /// The command first waits for one --interval, to work out each process's rates.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: ReadOnlyAgentFlags,
}

fn fetch_overview(agent: &AgentClient) -> Result<Overview> {
    serde_json::from_slice(&agent.get("/api/v1/overview")?)
        .context("the answer is not an overview; check that a warpwatch agent is at that address")
}

pub fn run(options: &TopFlags) -> Result<()> {
    let agent = options.agent.agent()?;
    let interval = options.interval;
    let mut monitor = OverviewMonitor::default();
    let first = fetch_overview(&agent)?;
    if options.json {
        monitor.update(first);
        std::thread::sleep(interval);
        monitor.update(fetch_overview(&agent)?);
        return Ok(writeln!(std::io::stdout(), "{:#}", monitor.to_json()?)?);
    }
    ensure!(
        std::io::stdout().is_terminal(),
        "top needs a terminal; without one, use `warpwatch top --json` or `warpwatch status`"
    );

    monitor.update(older_agent::complete(first));

    // Another thread fetches, so that the keys still work while the agent does not answer.
    let (sender, overviews) = std::sync::mpsc::sync_channel(1);
    std::thread::spawn(move || {
        // The second overview comes early, since rates need two.
        let mut due = Instant::now() + interval.min(Duration::from_millis(300));
        loop {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            due = Instant::now() + interval;
            if sender.send(fetch_overview(&agent)).is_err() {
                return;
            }
        }
    });
    // SIGHUP is left to end the process, because reading a terminal that has gone never returns.
    let signals = CaughtSignals::catch(&[Signal::INT, Signal::TERM])?;
    let mut terminal = ratatui::try_init()?;
    let mut view = ViewState::default();
    let mut needs_redraw = true;
    let mut answered_at = Instant::now();
    let mut show = || {
        while !view.should_quit && signals.take().is_none() {
            if std::mem::take(&mut needs_redraw) {
                terminal.draw(|frame| draw(frame, &monitor, &mut view))?;
            }
            if event::poll(POLL_INTERVAL)? {
                needs_redraw = true;
                if let Event::Key(key) = event::read()?
                    && key.kind == KeyEventKind::Press
                {
                    view.press(key, &monitor);
                }
            }
            if let Ok(overview) = overviews.try_recv() {
                answered_at = Instant::now();
                monitor.failure = None;
                match overview {
                    Ok(overview) => monitor.update(older_agent::complete(overview)),
                    Err(error) => monitor.failure = Some(format!("{error:#}")),
                }
                needs_redraw = true;
            } else if monitor.failure.is_none() && answered_at.elapsed() > interval + LATE_ANSWER {
                monitor.failure = Some("the agent does not answer".to_owned());
                needs_redraw = true;
            }
        }
        anyhow::Ok(())
    };
    let outcome = show();
    let _ = ratatui::try_restore();
    outcome
}
