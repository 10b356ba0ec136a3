//! What the keys have chosen.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;
use warpwatch_model::overview::ProcessRow;

use super::model::Model;

const PAGE: isize = 10;

/// In the order of the table. Texts sort upwards, and figures downwards.
pub const COLUMNS: [&str; 9] =
    ["PID", "NAME", "POD OR JOB", "ON", "LAUNCH/s", "COPY/s", "WAIT", "MEMORY", "STATE"];

#[derive(Default)]
pub struct Screen {
    /// Counted from the last column, so that the most worrying state comes first at the start.
    sort_steps: usize,
    pub is_reversed: bool,
    filter: String,
    is_typing: bool,
    selected: Option<u32>,
    pub opened: Option<u32>,
    /// The first kernel of the opened process that is shown, and the first device.
    pub scroll: usize,
    pub first_device: usize,
    pub table: TableState,
    pub is_closed: bool,
}

/// The driver's figure, or else the probes'.
pub fn memory(process: &ProcessRow) -> Option<f64> {
    process.memory_used_bytes.or(process.allocated_bytes).map(|bytes| bytes as f64)
}

impl Screen {
    pub fn sort_column(&self) -> usize {
        (COLUMNS.len() - 1 + self.sort_steps) % COLUMNS.len()
    }

    /// Filtered and sorted, and the place of the selected one.
    pub fn rows<'a>(&self, model: &'a Model) -> (Vec<&'a ProcessRow>, usize) {
        let filter = self.filter.to_lowercase();
        let matches = |one: &&ProcessRow| {
            let own = [
                one.pid.to_string(),
                one.comm.clone(),
                one.workload.clone().unwrap_or_default(),
                one.state.name().to_owned(),
            ];
            own.iter()
                .chain(one.labels.values())
                .chain(&one.devices)
                .any(|text| text.to_lowercase().contains(&filter))
        };
        let mut rows: Vec<_> = model.overview.processes.iter().filter(matches).collect();
        rows.sort_by(|a, b| {
            let down = |pick: &dyn Fn(&ProcessRow) -> Option<f64>| {
                pick(b).unwrap_or(-1.0).total_cmp(&pick(a).unwrap_or(-1.0))
            };
            let order = match self.sort_column() {
                0 => a.pid.cmp(&b.pid),
                1 => a.comm.cmp(&b.comm),
                2 => a.workload.cmp(&b.workload),
                3 => a.devices.cmp(&b.devices),
                4 => down(&|one| model.rates(one).launches_per_second),
                5 => down(&|one| model.rates(one).copied_bytes_per_second),
                6 => down(&|one| model.rates(one).wait_ratio),
                7 => down(&memory),
                _ => a.state.cmp(&b.state),
            };
            if self.is_reversed { order.reverse() } else { order }
        });
        let selected = rows.iter().position(|one| Some(one.pid) == self.selected).unwrap_or(0);
        (rows, selected)
    }

    pub fn press(&mut self, key: KeyEvent, model: &Model) {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.is_closed = true
            }
            KeyCode::Char(letter) if self.is_typing => self.filter.push(letter),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace if self.opened.is_some() => {
                self.opened = None
            }
            KeyCode::Esc => (self.is_typing, self.filter) = (false, String::new()),
            KeyCode::Char('q') => self.is_closed = true,
            KeyCode::Up | KeyCode::Char('k') => self.step(-1, model),
            KeyCode::Down | KeyCode::Char('j') => self.step(1, model),
            KeyCode::PageUp => self.step(-PAGE, model),
            KeyCode::PageDown => self.step(PAGE, model),
            KeyCode::Home => self.step(isize::MIN, model),
            KeyCode::End => self.step(isize::MAX, model),
            _ if self.opened.is_some() => {}
            KeyCode::Enter | KeyCode::Right => {
                self.step(0, model);
                (self.opened, self.scroll) = (self.selected, 0);
            }
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('s' | '>') => self.sort_steps += 1,
            KeyCode::Char('S' | '<') => self.sort_steps += COLUMNS.len() - 1,
            KeyCode::Char('r') => self.is_reversed ^= true,
            KeyCode::Char('d') => self.first_device += 1,
            _ => {}
        }
    }

    fn step(&mut self, rows: isize, model: &Model) {
        if self.opened.is_some() {
            return self.scroll = self.scroll.saturating_add_signed(rows);
        }
        let (all, selected) = self.rows(model);
        self.selected =
            all.get(selected.saturating_add_signed(rows)).or(all.last()).map(|one| one.pid);
    }

    pub fn hint(&self) -> String {
        match &*self.filter {
            _ if self.opened.is_some() => " Esc back  ↑↓ scroll  q quit".to_owned(),
            filter if self.is_typing => {
                format!(" filter: {filter}_  Enter keeps it, Esc clears it")
            }
            "" => " ↑↓ select  Enter kernels and errors  s sort  r reverse  / filter  q quit"
                .to_owned(),
            filter => format!(
                " filter: {filter}  Esc clears it  ↑↓ select  Enter details  s sort  q quit"
            ),
        }
    }
}
