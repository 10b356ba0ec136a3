//! `warpwatch top`: devices and processes, live.

use std::io::{IsTerminal as _, Write as _};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use rustix::process::Signal;
use warpwatch_model::overview::Overview;

use super::layout::draw;
use super::model::Model;
use super::screen::Screen;
use crate::child::Interrupts;
use crate::client::{Agent, Viewer};
use crate::flag_values;

/// How soon a signal or a new overview is noticed.
const GLANCE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct TopFlags {
    /// How often to look
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = flag_values::interval)]
    interval: Duration,

    /// Print one overview as JSON, with each process's rates over one interval
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: Viewer,
}

fn look(agent: &Agent) -> Result<Overview> {
    serde_json::from_slice(&agent.get("/api/v1/overview")?).context("its answer is not an overview")
}

pub fn run(options: &TopFlags) -> Result<()> {
    let (agent, interval, mut model) = (options.agent.agent()?, options.interval, Model::default());
    model.update(look(&agent)?);
    if options.json {
        std::thread::sleep(interval);
        model.update(look(&agent)?);
        return Ok(writeln!(std::io::stdout(), "{:#}", model.to_json()?)?);
    }
    ensure!(std::io::stdout().is_terminal(), "top needs a terminal; --json prints one overview");

    // An agent that does not answer must not hold up the keys.
    let (sender, overviews) = std::sync::mpsc::sync_channel(1);
    std::thread::spawn(move || {
        let mut due = Instant::now() + interval.min(Duration::from_millis(300));
        loop {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            due = Instant::now() + interval;
            if sender.send(look(&agent)).is_err() {
                return;
            }
        }
    });
    // Not SIGHUP: reading a terminal that has gone never returns.
    let (interrupts, mut terminal) =
        (Interrupts::catch(&[Signal::INT, Signal::TERM])?, ratatui::try_init()?);
    let (mut screen, mut is_stale) = (Screen::default(), true);
    let mut show = || {
        while !screen.is_closed && interrupts.take().is_none() {
            if std::mem::take(&mut is_stale) {
                terminal.draw(|frame| draw(frame, &model, &mut screen))?;
            }
            if event::poll(GLANCE)? {
                is_stale = true;
                if let Event::Key(key) = event::read()?
                    && key.kind == KeyEventKind::Press
                {
                    screen.press(key, &model);
                }
            }
            if let Ok(overview) = overviews.try_recv() {
                model.failure = overview
                    .map(|overview| model.update(overview))
                    .err()
                    .map(|error| format!("{error:#}"));
                is_stale = true;
            }
        }
        anyhow::Ok(())
    };
    let outcome = show();
    let _ = ratatui::try_restore();
    outcome
}
