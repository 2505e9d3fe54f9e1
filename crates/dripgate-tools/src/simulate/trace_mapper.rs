//! Turns the names in a trace into the simulator's workspaces and models.

use std::collections::HashMap;

use anyhow::ensure;
use dripgate_config::{DEFAULT_NAME, UsageError};
use dripgate_sim::{Call, USUAL_MODEL, WorkspaceSetup};
use dripgate_wire::estimate::Prompt;
use dripgate_wire::format::counted;

use super::run_setup::RunSetup;
use crate::trace::{BLOCK_TOKENS, TraceRecord};

const MAX_WORKSPACES: usize = 1_000;

/// What the command line says of the calls.
#[derive(Default)]
pub struct CallFlags {
    /// This model takes the place of every call's own.
    pub model: Option<String>,
    /// This `max_tokens` takes the place of every call's own, and bounds its output.
    pub max_tokens: Option<u64>,
    /// The workspace of the calls that name none.
    pub workspace: Option<String>,
}

pub(super) struct TraceMapper<'a> {
    run_setup: &'a RunSetup,
    flags: &'a CallFlags,
    /// The workspaces that have been named so far, in order of appearance.
    pub workspaces: Vec<WorkspaceSetup>,
    /// Each workspace's index in `workspaces`.
    index_by_name: HashMap<String, usize>,
    /// The workspace of the requests that name none.
    default_workspace: &'a str,
    /// The index of the model for the requests that name none, or an unknown one.
    default_model: usize,
    requests_with_unknown_model: u64,
    unconfigured_workspaces: u64,
}

impl<'a> TraceMapper<'a> {
    pub fn new(
        run_setup: &'a RunSetup,
        flags: &'a CallFlags,
    ) -> Result<TraceMapper<'a>, UsageError> {
        Ok(TraceMapper {
            run_setup,
            flags,
            workspaces: Vec::new(),
            index_by_name: HashMap::new(),
            default_model: default_model(run_setup, flags)?,
            default_workspace: default_workspace(run_setup, flags)?,
            requests_with_unknown_model: 0,
            unconfigured_workspaces: 0,
        })
    }

    /// The call for one copy of `record`. A scaled trace has several copies of a record.
    pub fn call(&mut self, record: &TraceRecord, copy: u64) -> anyhow::Result<Call> {
        let model = self.model_index(record);
        let workspace = record.workspace.as_deref().unwrap_or(self.default_workspace);
        let sized = Call::sized(record.input, record.output);
        Ok(Call {
            workspace: self.workspace_index(workspace)?,
            key: record.key.as_deref().map(Into::into),
            user: record.user.as_deref().map(Into::into),
            model,
            cached: record.cached,
            prompt: self.prompt(record, copy, model),
            output: record.output.min(self.flags.max_tokens.unwrap_or(u64::MAX)),
            max_tokens: self.flags.max_tokens.or(record.max_tokens).unwrap_or(sized.max_tokens),
            stream: record.stream.unwrap_or(true),
            ..sized
        })
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.requests_with_unknown_model > 0 {
            let requests = counted(self.requests_with_unknown_model, "request");
            notes.push(format!(
                "{requests} named an unknown model and ran as {USUAL_MODEL}; see --model"
            ));
        }
        if self.unconfigured_workspaces > 0 {
            let workspaces = counted(self.unconfigured_workspaces, "workspace");
            notes.push(format!(
                "{workspaces} not in the configuration had no limits; --workspace gives one to \
                 requests that name none"
            ));
        }
        notes
    }

    /// The record's cacheable prefixes, if it has hashes of them. Each copy of a record has
    /// prefixes of its own, as another user would.
    fn prompt(&self, record: &TraceRecord, copy: u64, model: usize) -> Option<Prompt> {
        if record.blocks.is_empty() {
            return None;
        }
        let salt = copy.rotate_right(16);
        let numbered = record.blocks.iter().zip(1..);
        let prefixes = numbered.map(|(hash, blocks)| (hash ^ salt, blocks * BLOCK_TOKENS));
        let minimum = self.run_setup.setup.models[model].cache_minimum;
        Some(Prompt::of_prefixes(record.input + record.cached, prefixes, minimum))
    }

    fn model_index(&mut self, record: &TraceRecord) -> usize {
        if self.flags.model.is_some() {
            return self.default_model;
        }
        let Some(name) = &record.model else { return self.default_model };
        let Some(index) = self.run_setup.model_index(name) else {
            self.requests_with_unknown_model += 1;
            return self.default_model;
        };
        index
    }

    /// A workspace's index, which is given out on first use.
    fn workspace_index(&mut self, name: &str) -> anyhow::Result<usize> {
        if let Some(&index) = self.index_by_name.get(name) {
            return Ok(index);
        }
        let index = self.workspaces.len();
        ensure!(index < MAX_WORKSPACES, "the trace has over {MAX_WORKSPACES} workspaces");
        let configured = self.run_setup.configured_workspace(name);
        if configured.is_none() && self.run_setup.workspaces.is_some() {
            self.unconfigured_workspaces += 1;
        }
        self.workspaces.push(configured.cloned().unwrap_or_else(|| WorkspaceSetup::named(name)));
        self.index_by_name.insert(name.to_owned(), index);
        Ok(index)
    }
}

fn default_model(run_setup: &RunSetup, flags: &CallFlags) -> Result<usize, UsageError> {
    let name = flags.model.as_deref().unwrap_or(USUAL_MODEL);
    run_setup.model_index(name).ok_or_else(|| {
        let current = run_setup.catalog.models().iter().filter(|model| !model.retired);
        let names: Vec<&str> = current.map(|model| model.id.as_str()).collect();
        UsageError(format!("--model: expected one of {}", names.join(", ")))
    })
}

fn default_workspace<'a>(
    run_setup: &'a RunSetup,
    flags: &'a CallFlags,
) -> Result<&'a str, UsageError> {
    match (&flags.workspace, run_setup.workspaces.as_deref()) {
        (Some(name), Some(known)) if run_setup.configured_workspace(name).is_none() => {
            let names: Vec<&str> =
                known.iter().map(|workspace| &*workspace.at_gateway.name).collect();
            Err(UsageError(format!("--workspace: expected one of {}", names.join(", "))))
        }
        (Some(name), _) => Ok(name),
        (None, Some([only])) => Ok(&only.at_gateway.name),
        (None, _) => Ok(DEFAULT_NAME),
    }
}
