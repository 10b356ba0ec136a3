//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::monitor::OverviewMonitor;
use super::rows::RowKind;
use super::view_state::{RowId, Screen, ViewState};

/// PageUp and PageDown move by this many rows.
const PAGE_ROWS: isize = 10;

impl ViewState {
    pub fn press(&mut self, key: KeyEvent, monitor: &OverviewMonitor) {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.should_quit = true
            }
            KeyCode::Char(letter) if self.is_typing => {
                self.filter.push(letter);
                self.select_first_job(monitor);
            }
            KeyCode::Backspace if self.is_typing => {
                self.filter.pop();
            }
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Char('q') => self.should_quit = true,
            KeyCode::Char('f') if self.screen == Screen::AllFindings => self.show(Screen::Tables),
            KeyCode::Char('f') => self.show(Screen::AllFindings),
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1, monitor),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1, monitor),
            KeyCode::PageUp => self.move_by(-PAGE_ROWS, monitor),
            KeyCode::PageDown => self.move_by(PAGE_ROWS, monitor),
            KeyCode::Home => self.move_by(isize::MIN, monitor),
            KeyCode::End => self.move_by(isize::MAX, monitor),
            code if self.screen == Screen::Tables => self.press_in_tables(code, monitor),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.show(Screen::Tables),
            KeyCode::Enter | KeyCode::Right => self.follow_link(monitor),
            _ => {}
        }
    }

    fn press_in_tables(&mut self, code: KeyCode, monitor: &OverviewMonitor) {
        match code {
            KeyCode::Esc => {
                self.is_typing = false;
                self.filter.clear();
            }
            _ if self.is_typing => {}
            KeyCode::Enter => self.open_selection(monitor, true),
            KeyCode::Right => self.open_selection(monitor, false),
            KeyCode::Left | KeyCode::Backspace => self.close_selected_job(monitor),
            KeyCode::Tab | KeyCode::BackTab => {
                if self.selected_index < monitor.overview.findings.len() {
                    self.select_first_job(monitor);
                } else {
                    self.move_by(isize::MIN, monitor);
                }
            }
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('s' | '>') => self.move_sort_column(1),
            KeyCode::Char('S' | '<') => self.move_sort_column(-1),
            KeyCode::Char('r') => self.is_reversed = !self.is_reversed,
            KeyCode::Char('d') => self.first_device += 1,
            _ => {}
        }
    }

    fn show(&mut self, screen: Screen) {
        self.screen = screen;
        self.scroll = 0;
    }

    /// Moves the selection by this many rows, or scrolls what is shown in place of the tables.
    fn move_by(&mut self, rows: isize, monitor: &OverviewMonitor) {
        if self.screen != Screen::Tables {
            self.scroll = self.scroll.saturating_add_signed(rows);
            return;
        }
        let ids = self.locate_selection(monitor, &self.rows(monitor));
        self.selected =
            ids.get(self.selected_index.saturating_add_signed(rows)).or(ids.last()).cloned();
    }

    fn select_first_job(&mut self, monitor: &OverviewMonitor) {
        self.selected = self.rows(monitor).first().map(RowId::of).or(self.selected.take());
    }

    fn open_selection(&mut self, monitor: &OverviewMonitor, may_close: bool) {
        self.move_by(0, monitor);
        if let Some(RowId::Finding(key)) = self.selected.clone() {
            return self.show(Screen::Finding(key));
        }
        let rows = self.rows(monitor);
        let Some(row) = rows.iter().find(|row| Some(RowId::of(row)) == self.selected) else {
            return;
        };
        match row.process {
            Some(process) => self.show(Screen::Process(process.pid)),
            None => {
                self.set_open(&row.job.key, !may_close || row.kind != RowKind::OpenJob, monitor)
            }
        }
    }

    fn close_selected_job(&mut self, monitor: &OverviewMonitor) {
        self.move_by(0, monitor);
        let rows = self.rows(monitor);
        if let Some(row) = rows.iter().find(|row| Some(RowId::of(row)) == self.selected) {
            self.set_open(&row.job.key, false, monitor);
        }
    }

    /// Also selects the job, and forgets the jobs that have gone.
    fn set_open(&mut self, key: &str, is_open: bool, monitor: &OverviewMonitor) {
        self.opened_jobs.retain(|key, _| monitor.overview.jobs.iter().any(|job| job.key == *key));
        self.opened_jobs.insert(key.to_owned(), is_open);
        self.selected = Some(RowId::Job(key.to_owned()));
    }

    /// Goes from a finding to its job, or from a process to its worst finding.
    fn follow_link(&mut self, monitor: &OverviewMonitor) {
        match self.link(monitor) {
            Some(RowId::Job(key)) => {
                self.filter.clear();
                self.set_open(&key, true, monitor);
                self.show(Screen::Tables);
            }
            Some(RowId::Finding(key)) => self.show(Screen::Finding(key)),
            _ => {}
        }
    }

    fn link(&self, monitor: &OverviewMonitor) -> Option<RowId> {
        match &self.screen {
            Screen::Finding(key) => {
                let row = monitor.finding(key)?;
                row.job.as_ref().or(row.device_jobs.first()).cloned().map(RowId::Job)
            }
            Screen::Process(pid) => {
                let process = monitor.process(*pid)?;
                let mark = process.worst_finding.as_ref().or(monitor.device_finding(process))?;
                Some(RowId::Finding(mark.key.clone()))
            }
            Screen::Tables | Screen::AllFindings => None,
        }
    }

    fn move_sort_column(&mut self, step: isize) {
        let columns = &self.sortable_columns;
        let index = columns.iter().position(|column| *column == self.sort_column).unwrap_or(0);
        let next = (index as isize + step).checked_rem_euclid(columns.len() as isize);
        self.sort_column = next.map_or(self.sort_column, |next| columns[next as usize]);
    }

    /// Returns the bottom line, which lists the keys that work now.
    pub fn hint(&self, monitor: &OverviewMonitor) -> String {
        let link = match self.link(monitor) {
            Some(RowId::Job(_)) => "Enter its job  ",
            Some(_) => "Enter the evidence  ",
            None => "",
        };
        match &*self.filter {
            _ if self.screen != Screen::Tables => format!(" Esc back  {link}↑↓ scroll  q quit"),
            filter if self.is_typing => {
                format!(" filter: {filter}_  Enter keeps it, Esc clears it")
            }
            "" => " ↑↓ select  Enter open  f all findings  s sort  r reverse  / filter  q quit"
                .to_owned(),
            filter => {
                format!(" filter: {filter}  Esc clears it  ↑↓ select  Enter open  s sort  q quit")
            }
        }
    }
}
