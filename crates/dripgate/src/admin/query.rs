//! A request's query parameters.

use std::str::FromStr;

use dripgate_wire::error::ApiError;

use super::invalid;

pub(super) const LARGEST_PAGE: usize = 1_000;

pub(super) struct Query(Vec<(String, String)>);

impl Query {
    /// A list is spelled `name[]=a&name[]=b`, with or without the brackets. The SDKs send a null
    /// as an empty value.
    pub fn of(uri: &http::Uri) -> Query {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let given = pairs.filter(|(name, value)| name != "beta" && !value.is_empty());
        Query(
            given.map(|(name, value)| (name.trim_end_matches("[]").into(), value.into())).collect(),
        )
    }

    /// A filter that was ignored would give a wrong answer that looks right.
    pub fn only(&self, known: &[&str]) -> Result<(), ApiError> {
        match self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => {
                Err(invalid(format!("{name}: this route takes only {}", known.join(", "))))
            }
            None => Ok(()),
        }
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|(given, _)| given == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).pop()
    }

    /// The values of a list, each of which must be among `choices`.
    pub fn chosen(&self, name: &str, choices: &[&str]) -> Result<Vec<&str>, ApiError> {
        let values = self.all(name);
        match values.iter().all(|value| choices.contains(value)) {
            true => Ok(values),
            false => Err(invalid(format!("{name}: must be one of {}", choices.join(", ")))),
        }
    }

    pub fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, ApiError> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|_| invalid(format!("{name}: must be {expected}")))
    }

    pub fn flag(&self, name: &str) -> Result<bool, ApiError> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(false))
    }

    pub fn limit(&self, most: usize) -> Result<Option<usize>, ApiError> {
        match self.text("limit").map(str::parse) {
            None => Ok(None),
            Some(Ok(limit)) if (1..=most).contains(&limit) => Ok(Some(limit)),
            Some(_) => Err(invalid(format!("limit: must be 1 to {most}"))),
        }
    }
}

/// An empty filter lets everything pass.
pub(super) fn passes(filter: &[&str], value: &str) -> bool {
    filter.is_empty() || filter.contains(&value)
}
