//! What is counted: a request's tokens, and the load that they put on each kind of bucket.

use std::ops::{Add, Index, IndexMut};

/// A kind of bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meter {
    Requests,
    /// Input tokens, less cache reads.
    Input,
    Output,
    /// Input tokens with cache reads: the Admin API's plain `input_tokens_per_minute`.
    TotalInput,
}

impl Meter {
    pub const ALL: [Meter; 4] = [Meter::Requests, Meter::Input, Meter::Output, Meter::TotalInput];

    /// The meter's name in the ledger and in a fleet's store. It is part of both formats.
    pub fn stored_name(self) -> &'static str {
        match self {
            Meter::Requests => "requests",
            Meter::Input => "input",
            Meter::Output => "output",
            Meter::TotalInput => "total_input",
        }
    }
}

/// One value for each [`Meter`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerMeter<T>([T; 4]);

impl<T> PerMeter<T> {
    pub fn from_fn(value: impl FnMut(Meter) -> T) -> PerMeter<T> {
        PerMeter(Meter::ALL.map(value))
    }
}

impl<T> PerMeter<Option<T>> {
    /// The meters that have a value.
    pub fn present(&self) -> impl Iterator<Item = (Meter, &T)> {
        let pairs = Meter::ALL.into_iter().zip(&self.0);
        pairs.filter_map(|(meter, value)| Some((meter, value.as_ref()?)))
    }

    /// Applies `change` to each value that is present.
    pub fn map_present<U>(&self, change: impl Fn(&T) -> U) -> PerMeter<Option<U>> {
        PerMeter::from_fn(|meter| self[meter].as_ref().map(&change))
    }

    pub(crate) fn present_mut(&mut self) -> impl Iterator<Item = (Meter, &mut T)> {
        let pairs = Meter::ALL.into_iter().zip(&mut self.0);
        pairs.filter_map(|(meter, value)| Some((meter, value.as_mut()?)))
    }
}

impl<T> Index<Meter> for PerMeter<T> {
    type Output = T;

    fn index(&self, meter: Meter) -> &T {
        &self.0[meter as usize]
    }
}

impl<T> IndexMut<Meter> for PerMeter<T> {
    fn index_mut(&mut self, meter: Meter) -> &mut T {
        &mut self.0[meter as usize]
    }
}

/// An amount for each meter. It is signed, so that a correction is a load too.
pub(crate) type Load = PerMeter<i64>;

impl Load {
    pub(crate) fn with(mut self, meter: Meter, amount: i64) -> Load {
        self[meter] = amount;
        self
    }

    pub(crate) fn plus(self, other: Load) -> Load {
        Load::from_fn(|meter| self[meter].wrapping_add(other[meter]))
    }

    pub(crate) fn times(self, factor: i64) -> Load {
        Load::from_fn(|meter| self[meter].saturating_mul(factor))
    }

    /// Wraps, so that the difference of two running totals is right however long they have run.
    pub(crate) fn minus(self, other: Load) -> Load {
        Load::from_fn(|meter| self[meter].wrapping_sub(other[meter]))
    }
}

/// A request's token counts, in the four parts that the API reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub cache_write: u64,
    pub cache_read: u64,
    pub output: u64,
}

impl Tokens {
    /// No count is believed beyond this, which keeps every sum far from overflow.
    pub const MAX: u64 = 1_000_000_000_000;

    /// The whole prompt, cached or not.
    pub fn prompt(self) -> u64 {
        self.uncached().saturating_add(self.cache_read)
    }

    /// The part of the prompt that the input limit counts.
    pub fn uncached(self) -> u64 {
        self.input.saturating_add(self.cache_write)
    }

    /// The load of one request with these tokens.
    pub(crate) fn load(self, counts_cache_reads: bool) -> Load {
        let input = if counts_cache_reads { self.prompt() } else { self.uncached() };
        Load::from_fn(|meter| match meter {
            Meter::Requests => 1,
            Meter::Input => signed(input),
            Meter::Output => signed(self.output),
            Meter::TotalInput => signed(self.prompt()),
        })
    }
}

/// A count as a load, cut to [`Tokens::MAX`].
pub(crate) fn signed(count: u64) -> i64 {
    count.min(Tokens::MAX) as i64
}

impl Add for Tokens {
    type Output = Tokens;

    fn add(self, other: Tokens) -> Tokens {
        Tokens {
            input: self.input.saturating_add(other.input),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            output: self.output.saturating_add(other.output),
        }
    }
}
