//! A comparison as one HTML page, with no script and nothing to fetch.

mod chart;
mod glossary;
mod sections;

use std::fmt::{self, Display, Formatter};

use self::chart::RunTimeline;
use super::Comparison;
use super::tables::Table;

const STYLE: &str = include_str!("style.css");
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

struct HtmlPage<'a>(&'a Comparison);

/// Text that is written with its HTML metacharacters escaped.
struct Escaped<'a>(&'a str);

impl Comparison {
    pub fn to_html(&self) -> String {
        HtmlPage(self).to_string()
    }

    /// Each run's timeline, in bins of one width.
    fn timelines(&self) -> Vec<RunTimeline> {
        let widest =
            self.runs.iter().map(|run| run.report.timeline.width).max().unwrap_or_default();
        let mut timelines = Vec::new();
        for run in &self.runs {
            let mut timeline = run.report.timeline.clone();
            while timeline.width < widest {
                timeline.widen();
            }
            timelines.push(RunTimeline { name: run.name, timeline });
        }
        timelines
    }
}

impl Display for HtmlPage<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let comparison = self.0;
        let title = Escaped(&self.0.title);
        writeln!(
            f,
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content='width=device-width, initial-scale=1'>\n\
             <meta http-equiv=Content-Security-Policy content=\"{CONTENT_SECURITY_POLICY}\">\n\
             <title>{title}</title>\n<style>\n{STYLE}</style>\n<main>\n\
             <header><p class=brand>dripgate simulate</p><h1>{title}</h1>"
        )?;
        for paragraph in &comparison.setup {
            paragraph_with_code(f, paragraph)?;
        }
        for note in &comparison.notes {
            writeln!(f, "<p class=note>Note: {}.</p>", Escaped(note))?;
        }
        writeln!(f, "</header>")?;
        for table in comparison.tables() {
            write_table(f, &table)?;
        }

        let timelines = comparison.timelines();
        let workspaces =
            comparison.runs.first().map(|run| run.report.workspaces.as_slice()).unwrap_or_default();
        for section in sections::for_runs(&timelines, workspaces) {
            section.draw(f, &timelines)?;
        }
        glossary::write(f, comparison)?;
        writeln!(
            f,
            "<footer>Point at a step of a chart for its numbers.</footer>
</main>
</html>"
        )
    }
}

fn paragraph_with_code(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    write!(f, "<p>")?;
    for (index, part) in text.split('`').enumerate() {
        let is_between_backticks = index % 2 == 1;
        if is_between_backticks {
            write!(f, "<code>{}</code>", Escaped(part))?;
        } else {
            write!(f, "{}", Escaped(part))?;
        }
    }
    writeln!(f, "</p>")
}

fn write_table(f: &mut Formatter<'_>, table: &Table) -> fmt::Result {
    let class = |is_figure| if is_figure { " class=figure" } else { "" };
    write!(f, "<div class=table><table>\n<thead><tr>")?;
    for column in &table.columns {
        write!(f, "<th scope=col{}>{}</th>", class(column.is_figure), column.heading)?;
    }
    writeln!(f, "</tr></thead><tbody>")?;
    for row in table.rows() {
        write!(f, "<tr>")?;
        for (column, cell) in row {
            let is_bad = column.heading == "failed" && cell != "0";
            let class = if is_bad { " class='figure bad'" } else { class(column.is_figure) };
            write!(f, "<td{class} data-heading='{}'>{}</td>", column.heading, Escaped(cell))?;
        }
        writeln!(f, "</tr>")?;
    }
    writeln!(f, "</tbody></table></div>")
}

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = self.0.replace('&', "&amp;").replace('\'', "&#39;");
        f.write_str(&text.replace('<', "&lt;").replace('>', "&gt;"))
    }
}
