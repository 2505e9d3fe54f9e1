//! A table by two small indexes, whose cells are filled on first use.

pub(crate) struct Grid<T>(Vec<Vec<Option<T>>>);

impl<T> Grid<T> {
    pub fn new() -> Grid<T> {
        Grid(Vec::new())
    }

    pub fn cell(&mut self, row: usize, column: usize) -> &mut Option<T> {
        self.0.resize_with(self.0.len().max(row + 1), Vec::new);
        let cells = &mut self.0[row];
        cells.resize_with(cells.len().max(column + 1), || None);
        &mut cells[column]
    }
}
