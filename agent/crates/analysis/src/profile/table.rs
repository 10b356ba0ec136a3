//! A table, as the text and the HTML forms of an analysis both show it.

/// In the text form. The other forms have whole names.
const MAX_CELL_CHARS: usize = 90;

pub struct Table {
    pub title: String,
    /// One that starts with `<` is aligned to the left.
    pub columns: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    /// For each row, what its bar stands for, if the table has bars.
    pub weights: Vec<f64>,
}

impl Table {
    pub fn new<const N: usize>(
        title: impl Into<String>,
        columns: [&'static str; N],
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

    pub fn text(&self) -> String {
        let cut = |cell: &String| match cell.char_indices().nth(MAX_CELL_CHARS) {
            Some((end, _)) => format!("{}…", &cell[..end]),
            None => cell.clone(),
        };
        let head =
            self.columns.iter().map(|name| name.trim_start_matches('<').to_owned()).collect();
        let rows: Vec<Vec<_>> = std::iter::once(head)
            .chain(self.rows.iter().map(|row| row.iter().map(cut).collect()))
            .collect();
        let widths: Vec<_> = (0..self.columns.len())
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
            .collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).zip(&self.columns).map(|((cell, width), name)| {
                if name.starts_with('<') {
                    format!("  {cell:<width$}")
                } else {
                    format!("  {cell:>width$}")
                }
            });
            cells.collect::<String>().trim_end().to_owned() + "\n"
        };
        format!("\n{}\n{}", self.title, rows.iter().map(line).collect::<String>())
    }
}
