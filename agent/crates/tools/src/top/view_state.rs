//! What the user has chosen: the screen, the selection, the open jobs, the sort order and the filter.

use std::collections::HashMap;

use ratatui::widgets::TableState;
use warpwatch_model::overview::LiveJobRow;

use super::columns::Column;
use super::filter::Filter;
use super::monitor::OverviewMonitor;
use super::rows::{RowKind, TableRow};

/// What is shown below the header. A finding is named by its key, and a process by its pid.
#[derive(Clone, Default, PartialEq)]
pub enum Screen {
    #[default]
    Tables,
    AllFindings,
    Finding(String),
    Process(u32),
}

/// A row that can be selected. The selection follows it when the order of the rows changes.
#[derive(Clone, PartialEq)]
pub enum RowId {
    Finding(String),
    Job(String),
    Process(u32),
}

impl RowId {
    pub fn of(row: &TableRow) -> Self {
        match row.process.filter(|_| row.kind == RowKind::Member) {
            Some(process) => Self::Process(process.pid),
            None => Self::Job(row.job.key.clone()),
        }
    }
}

#[derive(Default)]
pub struct ViewState {
    pub screen: Screen,
    pub sort_column: Column,
    pub is_reversed: bool,
    /// The columns that the keys can sort by, in their order.
    pub sortable_columns: Vec<Column>,
    pub filter: String,
    /// While this is set, letters go into the filter.
    pub is_typing: bool,
    /// Until the user moves it, the selection is on the first row.
    pub selected: Option<RowId>,
    /// Where the selection stays if its row goes. The findings and then the jobs are counted.
    pub selected_index: usize,
    /// Whether each job that the user has opened or closed is open, by its key.
    pub opened_jobs: HashMap<String, bool>,
    /// How many lines of a screen other than the tables are scrolled out of view.
    pub scroll: usize,
    /// The index of the first device that is shown, if not all of them fit.
    pub first_device: usize,
    pub finding_table: TableState,
    pub job_table: TableState,
    pub should_quit: bool,
}

impl ViewState {
    /// Returns the jobs that match the filter in their order, each followed by its processes if it
    /// is open.
    pub fn rows<'a>(&self, monitor: &'a OverviewMonitor) -> Vec<TableRow<'a>> {
        let filter = Filter::new(&self.filter);
        let order = |a: &TableRow, b: &TableRow| {
            let order = self.sort_column.compare(a, b);
            let order = if self.is_reversed { order.reverse() } else { order };
            order.then_with(|| Column::Job.compare(a, b))
        };
        let with_members = |job: &'a LiveJobRow| {
            let member = |process| TableRow::of_member(job, process, monitor);
            let mut members: Vec<_> = monitor.processes_of(job).map(member).collect();
            let is_named = filter.is_in(&job.name);
            members.retain(|row| is_named || filter.matches(row));
            // A job opens by itself to show the rank that holds it up, or those that a filter picks.
            let opens_itself = job.held_up_by_pid.is_some() || members.len() < job.pids.len();
            let is_open = self.opened_jobs.get(&job.key).copied().unwrap_or(opens_itself);
            let head = TableRow::of_job(job, monitor, is_open);
            let matches = !members.is_empty() || filter.matches(&head);
            members.retain(|_| head.kind == RowKind::OpenJob);
            members.sort_by(order);
            matches.then_some((head, members))
        };
        let mut jobs: Vec<_> = monitor.overview.jobs.iter().filter_map(with_members).collect();
        jobs.sort_by(|(a, _), (b, _)| order(a, b));
        jobs.into_iter().flat_map(|(head, members)| [head].into_iter().chain(members)).collect()
    }

    /// Returns all that can be selected, and brings `selected_index` up to date.
    pub fn locate_selection(&mut self, monitor: &OverviewMonitor, rows: &[TableRow]) -> Vec<RowId> {
        let findings = monitor.overview.findings.iter().map(|row| RowId::Finding(row.key.clone()));
        let ids: Vec<_> = findings.chain(rows.iter().map(RowId::of)).collect();
        let found = ids.iter().position(|id| Some(id) == self.selected.as_ref());
        self.selected_index = found.unwrap_or(self.selected_index).min(ids.len().saturating_sub(1));
        ids
    }
}
