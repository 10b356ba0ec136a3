//! Chooses the columns of the table of jobs that fit in a terminal. STATE is never cut.

use super::columns::Column;

/// Names longer than this get their room only after all columns have theirs.
const USUAL_NAME_WIDTH: usize = 24;
/// USER shrinks to this width before a column is dropped.
const NARROW_USER_WIDTH: usize = 6;
/// Two spaces stand between columns if the usual ones and these still fit then.
const BEFORE_WIDE_GAPS: [Column; 2] = [Column::Pid, Column::Launches];

pub struct FittedColumns {
    /// The columns in the order of the table, each with its width.
    pub columns: Vec<(Column, usize)>,
    /// The number of spaces between two columns.
    pub gap: usize,
}

impl FittedColumns {
    /// `wanted` gives the width that a column's cells ask for. The sorted column is always shown.
    pub fn new(wanted: impl Fn(Column) -> usize, sorted: Column, room: usize) -> Self {
        let usual = |column| match column {
            Column::Job => wanted(column).min(USUAL_NAME_WIDTH),
            _ => wanted(column),
        };
        let narrow = |column| match column {
            Column::Job => column.widths().0,
            Column::User => wanted(column).min(NARROW_USER_WIDTH),
            _ => wanted(column),
        };
        let spacious = Column::USUAL.into_iter().chain(BEFORE_WIDE_GAPS);
        let has_room = spacious.map(|column| usual(column) + 2).sum::<usize>() <= room + 2;
        let mut fitted = Self { columns: Vec::new(), gap: if has_room { 2 } else { 1 } };

        for column in [Column::Job, Column::State, sorted] {
            fitted.add(column, narrow(column), usize::MAX);
        }
        let has_all_usual =
            Column::USUAL.into_iter().all(|column| fitted.add(column, narrow(column), room));
        for column in [Column::User, Column::Job] {
            fitted.widen(column, usual(column), room);
        }
        for column in Column::IF_WIDE {
            if !has_all_usual || !fitted.add(column, wanted(column), room) {
                break;
            }
        }
        fitted.widen(Column::Job, wanted(Column::Job), room);
        // In a very narrow terminal, the name gives way to the state.
        let excess = fitted.width().saturating_sub(room);
        fitted.columns[0].1 = fitted.columns[0].1.saturating_sub(excess);
        fitted.columns.sort_by_key(|(column, _)| *column as usize);
        fitted
    }

    fn width(&self) -> usize {
        let with_gaps: usize = self.columns.iter().map(|(_, width)| width + self.gap).sum();
        with_gaps.saturating_sub(self.gap)
    }

    /// Adds the column if it fits, and returns whether the table has it now.
    fn add(&mut self, column: Column, width: usize, room: usize) -> bool {
        if self.columns.iter().any(|(shown, _)| *shown == column) {
            return true;
        }
        let fits = self.width() + self.gap + width <= room;
        self.columns.extend(fits.then_some((column, width)));
        fits
    }

    fn widen(&mut self, column: Column, wanted: usize, room: usize) {
        let left = room.saturating_sub(self.width());
        if let Some((_, width)) = self.columns.iter_mut().find(|(shown, _)| *shown == column) {
            *width = wanted.min(*width + left);
        }
    }

    /// The columns that the keys can sort by, in the order of the table.
    pub fn sortable(&self) -> Vec<Column> {
        let shown = self.columns.iter().map(|(column, _)| *column);
        let mut all: Vec<_> = shown.chain(Column::USUAL).chain(Column::RATES).collect();
        all.sort_by_key(|column| *column as usize);
        all.dedup();
        all
    }
}
