//! An explanation as text and as JSON.

use std::fmt;

use dripgate_core::{Cause, Limit, Origin};
use dripgate_wire::advice::{advice, meaning};
use dripgate_wire::format::hanging;
use serde_json::{Value, json};

use super::{Explanation, Finding, Pattern};

impl Explanation {
    pub fn to_json(&self) -> Value {
        let findings = self.findings.iter().map(|finding| {
            json!({
                "cause": finding.verdict.cause.name(),
                "limit": finding.verdict.limit.map(Limit::name),
                "origin": finding.verdict.origin.name(),
                "count": finding.count,
                "pattern": finding.pattern.map(Pattern::name),
                "evidence": finding.evidence,
                "advice": finding.advice(),
            })
        });
        json!({"findings": findings.collect::<Value>(), "notes": self.notes})
    }
}

impl Finding {
    fn advice(&self) -> String {
        let general = advice(&self.verdict);
        match self.pattern {
            // A ramp limit always means a step, so its general advice already covers the pattern.
            Some(pattern) if self.verdict.cause != Cause::Acceleration => {
                format!("{} {general}", pattern.advice())
            }
            _ => general,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.verdict.limit.map(|limit| format!(" ({})", limit.name()));
        let cause = self.verdict.cause.name();
        let by = if self.verdict.origin == Origin::Gateway { ", says dripgate" } else { "" };
        writeln!(f, "{cause}{}: {}{by}", limit.unwrap_or_default(), meaning(&self.verdict))?;
        for line in &self.evidence {
            writeln!(f, "{}", hanging("  - ", line))?;
        }
        writeln!(f, "{}", hanging("  What to do: ", &self.advice()))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<String> = self.findings.iter().map(Finding::to_string).collect();
        if parts.is_empty() {
            parts.push("No throttle at all.\n".to_owned());
        }
        if !self.notes.is_empty() {
            parts.push(self.notes.iter().map(|note| hanging("", note) + "\n").collect());
        }
        f.write_str(&parts.join("\n"))
    }
}
