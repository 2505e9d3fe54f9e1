//! Bucket levels as the rate-limit headers show them.

use crate::meter::{Meter, PerMeter};
use crate::time::Time;
use crate::verdict::ScopeKind;

/// Token counts in headers are rounded to the nearest multiple of this.
pub(crate) const TOKEN_ROUNDING: u64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub limit: u64,
    pub remaining: u64,
    /// When the bucket is full again. Some real replies give the epoch, which says nothing.
    pub full_at: Time,
}

impl Level {
    fn shown(self, rounding: u64) -> Level {
        let remaining = self.remaining.saturating_add(rounding / 2) / rounding * rounding;
        Level { remaining, full_at: Time::from_secs(self.full_at.as_secs()), ..self }
    }
}

/// The exact levels of the configured buckets that one flow passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Levels {
    pub workspace: PerMeter<Option<Level>>,
    pub organization: PerMeter<Option<Level>>,
}

impl Levels {
    /// Adds the level of one bucket of a chain. Headers have room for one scope below the
    /// organization, so the bucket with the least left stands for all of them.
    pub(crate) fn include(&mut self, scope: ScopeKind, meter: Meter, level: Level) {
        let shown = if scope.is_shared() { &mut self.organization } else { &mut self.workspace };
        shown[meter] = least([shown[meter], Some(level)]);
    }

    /// These levels with the request buckets of `admission`, as an unstreamed reply shows them.
    pub fn with_requests_of(mut self, admission: &Levels) -> Levels {
        self.workspace[Meter::Requests] = admission.workspace[Meter::Requests];
        self.organization[Meter::Requests] = admission.organization[Meter::Requests];
        self
    }
}

/// The four header families of one reply, and its date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub requests: Option<Level>,
    pub input: Option<Level>,
    pub output: Option<Level>,
    /// Input plus output, unless a workspace's token bucket is tighter.
    pub tokens: Option<Level>,
    pub date: Option<Time>,
}

fn least<const N: usize>(levels: [Option<Level>; N]) -> Option<Level> {
    levels.into_iter().flatten().min_by_key(|level| level.remaining)
}

impl Snapshot {
    /// What to tell a caller: in each family the bucket with the least left, among `own` and
    /// what the upstream showed.
    pub fn of(own: &Levels, upstream: &Snapshot) -> Snapshot {
        let Levels { workspace, organization } = own;
        let workspace_input = least([workspace[Meter::Input], workspace[Meter::TotalInput]]);
        let input = least([workspace_input, organization[Meter::Input], upstream.input]);
        let output =
            least([workspace[Meter::Output], organization[Meter::Output], upstream.output]);
        let if_shown = |own: Option<Level>, shown| if own == shown { own } else { None };
        let workspace_tokens = least([
            if_shown(workspace_input, input),
            if_shown(workspace[Meter::Output], output),
            upstream.workspace_tokens(),
        ]);
        let requests =
            least([workspace[Meter::Requests], organization[Meter::Requests], upstream.requests]);

        let round = |level: Level| level.shown(TOKEN_ROUNDING);
        let input = input.map(round);
        let output = output.map(round);
        Snapshot {
            requests: requests.map(|level| level.shown(1)),
            input,
            output,
            tokens: workspace_tokens.map(round).or(sum(input, output)),
            date: upstream.date,
        }
    }

    /// The `tokens` family, if it shows a workspace's limit and not the usual sum.
    pub fn workspace_tokens(&self) -> Option<Level> {
        let usual = sum(self.input, self.output).map(|sum| sum.limit);
        self.tokens.filter(|tokens| Some(tokens.limit) != usual)
    }

    pub fn families(&self) -> PerMeter<Option<Level>> {
        PerMeter::from_fn(|meter| match meter {
            Meter::Requests => self.requests,
            Meter::Input => self.input,
            Meter::Output => self.output,
            Meter::TotalInput => None,
        })
    }

    pub(crate) fn of_families(levels: PerMeter<Option<Level>>) -> Snapshot {
        Snapshot {
            requests: levels[Meter::Requests],
            input: levels[Meter::Input],
            output: levels[Meter::Output],
            ..Snapshot::default()
        }
    }
}

fn sum(input: Option<Level>, output: Option<Level>) -> Option<Level> {
    let both = input.zip(output).map(|(input, output)| Level {
        limit: input.limit.saturating_add(output.limit),
        remaining: input.remaining.saturating_add(output.remaining),
        full_at: input.full_at.min(output.full_at),
    });
    both.or(input).or(output)
}
