//! A table by two small indexes, whose cells are filled on first use.

pub(crate) struct Grid<T> {
    rows: Vec<Vec<Option<T>>>,
}

impl<T> Grid<T> {
    pub fn new() -> Grid<T> {
        Grid { rows: Vec::new() }
    }

    /// Returns a cell, and grows the table to include it.
    pub fn cell(&mut self, row: usize, column: usize) -> &mut Option<T> {
        self.rows.resize_with(self.rows.len().max(row + 1), Vec::new);
        let cells = &mut self.rows[row];
        cells.resize_with(cells.len().max(column + 1), || None);
        &mut cells[column]
    }
}
