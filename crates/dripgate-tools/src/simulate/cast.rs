//! Turns the names in a trace into the simulator's workspaces and models.

use std::collections::HashMap;

use anyhow::ensure;
use dripgate_sim::{Call, USUAL_MODEL, WorkspaceSetup};
use dripgate_wire::estimate::Prompt;
use dripgate_wire::platform::canonical_model_name;

use super::{Stage, Traffic};
use crate::trace::{BLOCK_TOKENS, Record};
use dripgate_config::UsageError;
use dripgate_wire::format::counted;

const MOST_WORKSPACES: usize = 1_000;
const DEFAULT_WORKSPACE: &str = "default";

pub(super) struct Cast<'a> {
    stage: &'a Stage,
    /// In order of appearance.
    pub workspaces: Vec<WorkspaceSetup>,
    numbers: HashMap<String, usize>,
    /// Whose are the requests that name no workspace.
    usual_workspace: &'a str,
    usual_model: usize,
    traffic: &'a Traffic,
    unknown_models: u64,
    unconfigured: u64,
}

impl<'a> Cast<'a> {
    pub fn new(stage: &'a Stage, traffic: &'a Traffic) -> Result<Cast<'a>, UsageError> {
        let name = traffic.model.as_deref().unwrap_or(USUAL_MODEL);
        let usual_model = stage.model_named(name).ok_or_else(|| {
            let current = stage.catalog.models().iter().filter(|model| !model.retired);
            let names: Vec<&str> = current.map(|model| model.id.as_str()).collect();
            UsageError(format!("--model: expected one of {}", names.join(", ")))
        })?;
        let usual_workspace = match (&traffic.workspace, stage.workspaces.as_deref()) {
            (Some(name), Some(known))
                if !known.iter().any(|workspace| *workspace.at_gateway.name == **name) =>
            {
                let names: Vec<&str> =
                    known.iter().map(|workspace| &*workspace.at_gateway.name).collect();
                return Err(UsageError(format!(
                    "--workspace: expected one of {}",
                    names.join(", ")
                )));
            }
            (Some(name), _) => name,
            (None, Some([only])) => &*only.at_gateway.name,
            (None, _) => DEFAULT_WORKSPACE,
        };
        let (workspaces, numbers, unknown_models, unconfigured) = Default::default();
        Ok(Cast {
            stage,
            workspaces,
            numbers,
            usual_workspace,
            usual_model,
            traffic,
            unknown_models,
            unconfigured,
        })
    }

    /// Copies of a record have prefixes of their own, as other users would.
    pub fn call(&mut self, record: &Record, copy: u64) -> anyhow::Result<Call> {
        let named = record.model.as_deref().filter(|_| self.traffic.model.is_none());
        let model = named.map(|name| self.stage.model_named(name));
        self.unknown_models += u64::from(model == Some(None));
        let model = model.flatten().unwrap_or(self.usual_model);

        let plain = Call::sized(record.input, record.output);
        let prefixes = record
            .blocks
            .iter()
            .zip(1..)
            .map(|(hash, blocks)| (hash ^ copy.rotate_right(16), blocks * BLOCK_TOKENS));
        let minimum = self.stage.setup.models[model].cache_minimum;
        let prompt = || Prompt::of_prefixes(record.input + record.cached, prefixes, minimum);
        Ok(Call {
            workspace: self
                .workspace_number(record.workspace.as_deref().unwrap_or(self.usual_workspace))?,
            model,
            cached: record.cached,
            prompt: (!record.blocks.is_empty()).then(prompt),
            output: record.output.min(self.traffic.max_tokens.unwrap_or(u64::MAX)),
            max_tokens: self.traffic.max_tokens.or(record.max_tokens).unwrap_or(plain.max_tokens),
            stream: record.stream.unwrap_or(true),
            ..plain
        })
    }

    fn workspace_number(&mut self, name: &str) -> anyhow::Result<usize> {
        if let Some(&number) = self.numbers.get(name) {
            return Ok(number);
        }
        let number = self.workspaces.len();
        ensure!(number < MOST_WORKSPACES, "the trace has over {MOST_WORKSPACES} workspaces");
        let configured = self.stage.workspaces.as_ref();
        let workspace = configured
            .map(|known| known.iter().find(|workspace| *workspace.at_gateway.name == *name));
        self.unconfigured += u64::from(matches!(workspace, Some(None)));
        self.workspaces
            .push(workspace.flatten().cloned().unwrap_or_else(|| WorkspaceSetup::named(name)));
        self.numbers.insert(name.to_owned(), number);
        Ok(number)
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let models = (self.unknown_models > 0).then(|| {
            let requests = counted(self.unknown_models, "request");
            format!("{requests} named an unknown model and ran as {USUAL_MODEL}; see --model")
        });
        let workspaces = (self.unconfigured > 0).then(|| {
            format!(
                "{} not in the configuration had no limits; --workspace gives one to requests \
                 that name none",
                counted(self.unconfigured, "workspace")
            )
        });
        models.into_iter().chain(workspaces)
    }
}

impl Stage {
    /// In any platform's spelling.
    fn model_named(&self, name: &str) -> Option<usize> {
        let model = self.catalog.model(name).or_else(|| {
            let name = canonical_model_name(&name.trim().to_lowercase());
            self.catalog.model(&name).or_else(|| self.catalog.model(&format!("claude-{name}")))
        })?;
        self.setup.models.iter().position(|known| known.id == model.id)
    }
}
