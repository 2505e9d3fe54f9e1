//! A statement for people to read.

use comfy_table::{CellAlignment, Table, presets};
use dripgate_core::Money;

use super::{Figures, Statement, Text};
use dripgate_wire::format::grouped;

const HEADER: [&str; 9] =
    ["", "requests", "input", "cache write", "cache read", "output", "spent", "cap", "used"];

impl Statement {
    pub fn table(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(HEADER);
        for org in &self.orgs {
            table.add_row(row(format!("{}, {}", org.name, org.month.0), org.total, org.cap_usd));
            for workspace in &org.workspaces {
                let name = format!("  {}", workspace.name);
                table.add_row(row(name, workspace.total, workspace.cap_usd));
                for model in &workspace.models {
                    // A caller chose an unknown model's name, and must not reach the terminal.
                    let name = format!("    {}", model.name.escape_debug());
                    table.add_row(row(name, model.figures, None));
                }
            }
        }
        table.column_iter_mut().skip(1).for_each(|c| c.set_cell_alignment(CellAlignment::Right));
        table.trim_fmt() + "\n"
    }
}

fn row(name: String, figures: Figures, cap: Option<Text<Money>>) -> Vec<String> {
    let counts = [
        figures.requests,
        figures.input_tokens,
        figures.cache_creation_input_tokens,
        figures.cache_read_input_tokens,
        figures.output_tokens,
    ];
    let spent = figures.cost_usd.0;
    let mut cells = vec![name];
    cells.extend(counts.map(grouped));
    cells.push(format!("${spent:.2}"));
    if let Some(Text(cap)) = cap {
        // Rounded down, so that 100% means that requests are refused.
        let used = (u128::from(spent.as_nanos()) * 100).checked_div(cap.as_nanos().into());
        cells.extend([format!("${cap}"), format!("{}%", used.unwrap_or(100))]);
    }
    cells
}
