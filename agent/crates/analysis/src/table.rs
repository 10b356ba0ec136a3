//! A table of texts, which the reports of profiles and traces print as plain text or as HTML.

/// The plain text cuts longer cells. The HTML and the JSON have whole names.
const MAX_CELL_CHARS: usize = 90;

#[derive(Clone, Copy)]
pub(crate) enum Alignment {
    Left,
    Right,
}

/// The heading and the alignment of one column of a [`Table`].
#[derive(Clone, Copy)]
pub struct TableColumn {
    pub(crate) heading: &'static str,
    pub(crate) alignment: Alignment,
}

impl TableColumn {
    pub fn left(heading: &'static str) -> Self {
        Self { heading, alignment: Alignment::Left }
    }

    pub fn right(heading: &'static str) -> Self {
        Self { heading, alignment: Alignment::Right }
    }
}

/// A table whose cells are already formatted.
pub struct Table {
    pub title: String,
    pub columns: Vec<TableColumn>,
    pub rows: Vec<Vec<String>>,
    /// The HTML draws a bar beside each row, in proportion to the row's weight. This is empty if
    /// the table has no bars.
    pub weights: Vec<f64>,
}

impl Table {
    pub fn new<const N: usize>(
        title: impl Into<String>,
        columns: [TableColumn; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        Self {
            title: title.into(),
            columns: columns.into(),
            rows: rows.into_iter().map(Vec::from).collect(),
            weights: Vec::new(),
        }
    }

    pub fn with_bars(self, weights: impl IntoIterator<Item = f64>) -> Self {
        Self { weights: weights.into_iter().collect(), ..self }
    }

    /// Returns the table as plain text, with an empty line before its title.
    pub fn text(&self) -> String {
        let cut = |cell: &String| match cell.char_indices().nth(MAX_CELL_CHARS) {
            Some((end, _)) => format!("{}…", &cell[..end]),
            None => cell.clone(),
        };
        let headings = self.columns.iter().map(|column| column.heading.to_owned()).collect();
        let rows: Vec<Vec<_>> = std::iter::once(headings)
            .chain(self.rows.iter().map(|row| row.iter().map(cut).collect()))
            .collect();
        let widths: Vec<_> = (0..self.columns.len())
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
            .collect();
        let line = |row: &Vec<String>| {
            let cells =
                row.iter().zip(&widths).zip(&self.columns).map(|((cell, width), column)| {
                    match column.alignment {
                        Alignment::Left => format!("  {cell:<width$}"),
                        Alignment::Right => format!("  {cell:>width$}"),
                    }
                });
            cells.collect::<String>().trim_end().to_owned() + "\n"
        };
        format!("\n{}\n{}", self.title, rows.iter().map(line).collect::<String>())
    }
}
