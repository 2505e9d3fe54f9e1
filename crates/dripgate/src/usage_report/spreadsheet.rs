//! The usage report as CSV. It has no rows of totals, so that a column can be summed.

use super::UsageReport;

const HEADER: [&str; 13] = [
    "month",
    "org",
    "workspace",
    "model",
    "requests",
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
    "web_search_requests",
    "cost_usd",
    "workspace_cap_usd",
    "org_cap_usd",
];

impl UsageReport {
    pub fn csv(&self) -> anyhow::Result<String> {
        let mut sheet = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
        sheet.write_record(HEADER)?;
        for org in &self.orgs {
            for workspace in &org.workspaces {
                for model in &workspace.models {
                    let names =
                        [&org.name, &workspace.name, &model.name].map(|name| inert_cell(name));
                    let caps = (workspace.cap_usd, org.cap_usd);
                    sheet.serialize((org.month, names, model.total, caps))?;
                }
            }
        }
        Ok(String::from_utf8(sheet.into_inner()?)?)
    }
}

/// Makes a name safe to open in a spreadsheet, which may read a cell as a formula or a number unless
/// it starts with a letter or an apostrophe. Some split cells at semicolons too, so an apostrophe
/// follows each semicolon.
fn inert_cell(name: &str) -> String {
    let name = name.escape_debug().to_string().replace(';', ";'");
    if name.starts_with(char::is_alphabetic) { name } else { format!("'{name}") }
}
