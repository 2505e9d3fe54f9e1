//! Works out a request's uncached input and cache reads from the counts that a row has.
//!
//! Formats differ in whether their input includes the cache's tokens, and the wrong guess is off by the whole
//! cached prefix. A total settles it. Without one, the field's name does.

use super::cells::{Cells, count};
use super::fields::{Field, Rank};
use super::quoted;

pub(super) struct PromptSize {
    /// The input and the cache writes, which count against the limit on input.
    pub uncached: u64,
    pub cache_reads: u64,
}

/// Reads the prompts of one file. It remembers how earlier rows counted.
#[derive(Default)]
pub(super) struct PromptReader {
    /// An input has been smaller than its row's cached tokens, so it cannot include them.
    has_excluded_cache: bool,
    /// An input has been read as including its row's cached tokens, because the total says so.
    has_included_cache: bool,
    /// An input has been read as excluding cached tokens that it was large enough to include.
    has_assumed_exclusion: bool,
}

/// A row's counts, as the file states them.
struct Stated {
    input: u64,
    /// The cache's reads and writes together.
    cache: u64,
    output: u64,
    total: Option<u64>,
}

impl PromptReader {
    pub fn read(&mut self, cells: &Cells, output: u64) -> Result<PromptSize, String> {
        let or_zero = |field| cells.optional(field, count).map(Option::unwrap_or_default);
        let cache_reads = or_zero(Field::CacheRead)?;
        let by_lifetime =
            or_zero(Field::CacheWriteFiveMinutes)? + or_zero(Field::CacheWriteOneHour)?;
        let cache = cache_reads + or_zero(Field::CacheWrite)?.max(by_lifetime);
        let total = cells.optional(Field::Total, count)?.filter(|&total| total > 0);

        let prompt = cells.get(Field::Prompt);
        let input = cells
            .get(Field::Input)
            .filter(|cell| prompt.is_none() || cell.meaning.rank > Rank::Vague);
        let Some(cell) = prompt.or(input) else {
            return Err("it has no input tokens, such as `input_tokens` or `prompt_tokens`".into());
        };
        let stated = Stated { input: cell.read(count)?, cache, output, total };
        let is_detail = |field| cells.get(field).is_some_and(|cell| cell.meaning.is_part_of_input);
        let whole =
            if prompt.is_some() || is_detail(Field::CacheRead) || is_detail(Field::CacheWrite) {
                stated.whole_if_named_so()?
            } else {
                self.whole_of_input(&stated)?
            };
        if let (Some(prompt), Some(input)) = (prompt, input)
            && ![whole, whole - cache].contains(&input.read(count)?)
        {
            let names = format!("{} and {}", quoted(&prompt.name), quoted(&input.name));
            return Err(format!("{names} differ by something other than its cached tokens"));
        }
        Ok(PromptSize { uncached: whole - cache_reads, cache_reads })
    }

    /// The whole prompt, for an input whose name says that it excludes the cache's tokens.
    fn whole_of_input(&mut self, stated: &Stated) -> Result<u64, String> {
        let Stated { input, cache, .. } = *stated;
        let total_adds_cache = stated.total_adds_cache()?;
        if cache == 0 {
            return Ok(input);
        }
        if input < cache || total_adds_cache == Some(true) {
            if self.has_included_cache {
                return Err("its input excludes its cached tokens, but in rows above the total says that it \
                            includes them; remove the total if the input never includes them"
                    .into());
            }
            self.has_excluded_cache = true;
        } else if total_adds_cache == Some(false) && !self.has_excluded_cache {
            self.has_included_cache = true;
            return Ok(input);
        } else {
            self.has_assumed_exclusion = true;
        }
        Ok(input + cache)
    }

    pub fn note(&self) -> Option<String> {
        let note = if self.has_included_cache {
            "the input is read as including the cached tokens, because the total is the input plus the output"
        } else if self.has_assumed_exclusion && !self.has_excluded_cache {
            "the input is read as excluding the cached tokens; name it `prompt_tokens` if it includes them"
        } else {
            return None;
        };
        Some(note.to_owned())
    }
}

impl Stated {
    /// Tells whether the total counts the cache's tokens beside the input, if the row has a total.
    fn total_adds_cache(&self) -> Result<Option<bool>, String> {
        let Stated { input, cache, output, total } = *self;
        match total {
            None => Ok(None),
            Some(total) if total == input + output => Ok(Some(false)),
            Some(total) if total == input + cache + output => Ok(Some(true)),
            Some(total) => Err(format!(
                "its counts do not add up: the total is {total} tokens, with {input} of input, {cache} cached and \
                 {output} of output"
            )),
        }
    }

    /// The whole prompt, for an input whose name says that it includes the cache's tokens.
    fn whole_if_named_so(&self) -> Result<u64, String> {
        let Stated { input, cache, .. } = *self;
        if self.total_adds_cache()? == Some(true) {
            return Ok(input + cache);
        }
        if input < cache {
            return Err(format!(
                "it has {cache} cached tokens in a prompt of only {input}; name the prompt `input_tokens` if it \
                 excludes them"
            ));
        }
        Ok(input)
    }
}
