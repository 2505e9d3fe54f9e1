//! The things that are counted in a prompt, and what each weighs in tokens.

use std::collections::HashMap;
use std::ops::{AddAssign, Index};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::catalog::Tokenizer;

macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// One kind of thing that costs tokens.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
        pub enum Term {
            $($(#[$doc])* $name,)*
        }

        impl Term {
            pub const ALL: [Term; [$(Term::$name),*].len()] = [$(Term::$name),*];
        }
    };
}

terms! {
    /// A small ASCII letter that is none of the next two.
    Letter,
    /// A letter in a long stretch without white space, such as an id or a hash.
    UnspacedLetter,
    /// A byte in a long stretch that has as many capitals as base64 has.
    Base64Byte,
    /// One of j, k, q, x and z, which are a sign of words that are not English.
    RareLetter,
    Capital,
    Digit,
    Punctuation,
    /// A run of white space. It stands for the start of a word, too.
    Gap,
    /// A line break, which is counted as a `Gap` as well.
    LineBreak,
    /// White space after white space.
    Indent,
    AccentedLatin,
    Cyrillic,
    /// Greek, Armenian, Hebrew, Arabic and their neighbours.
    OtherAlphabet,
    /// The scripts of India, and Thai.
    Indic,
    /// U+1000 to U+1FFF: Vietnamese vowels, Burmese, Georgian, Ethiopic, Khmer.
    ExtendedScript,
    /// Typographic marks, arrows, box drawing.
    Symbol,
    /// Chinese, Japanese and Korean.
    EastAsian,
    /// Anything beyond U+FFFF.
    Emoji,
    Request,
    System,
    Message,
    Tool,
    ToolSchemaByte,
    /// An earlier call, with the frame of its result.
    ToolCall,
    ThinkingEnabled,
    /// A byte of encrypted thinking.
    SealedByte,
    /// A byte of an encrypted search result.
    WebResultByte,
    OutputSchema,
    OutputSchemaByte,
    Citations,
    Document,
    /// The picture of a PDF's page.
    PdfPage,
    PdfCharacter,
    Image,
    /// A token of an image, on the models of the older tokenizer.
    StandardPatch,
    /// A token of an image, on the models of the newer tokenizer.
    HighResolutionPatch,
    /// A token of the tool prompt or of a built-in tool's definition.
    FixedToken,
}

/// A thinking block's signature has this many bytes however short the thinking was.
const SIGNATURE_OVERHEAD: usize = 300;

/// Weights are kept in ten-thousandths of a token, since a sum of integers vectorises and one of floats does not.
const WEIGHT_OF_TOKEN: u64 = 10_000;

type Weights = [u32; Term::ALL.len()];

struct WeightsByTokenizer {
    older: Weights,
    newer: Weights,
}

static WEIGHTS: LazyLock<WeightsByTokenizer> = LazyLock::new(|| {
    let file: HashMap<Term, [f64; 2]> = toml::from_str(include_str!("../../data/estimator.toml"))
        .expect("the built-in weights are valid");
    let column = |index: usize| {
        Term::ALL.map(|term| (file[&term][index] * WEIGHT_OF_TOKEN as f64).round() as u32)
    };
    WeightsByTokenizer { older: column(0), newer: column(1) }
});

/// How often each [`Term`] occurs.
#[derive(Clone, Debug)]
pub struct TermCounts([u32; Term::ALL.len()]);

impl TermCounts {
    pub(crate) fn add(&mut self, term: Term, count: usize) {
        let total = &mut self.0[term as usize];
        *total = total.saturating_add(u32::try_from(count).unwrap_or(u32::MAX));
    }

    /// A signature holds the whole thinking in base64, while the text may be a summary or nothing.
    /// Only the bytes that the text does not explain are counted.
    pub(crate) fn add_signature(&mut self, signature_bytes: usize, text_bytes: usize) {
        let explained = SIGNATURE_OVERHEAD.saturating_add((text_bytes / 3).saturating_mul(4));
        self.add(Term::SealedByte, signature_bytes.saturating_sub(explained));
    }

    pub(crate) fn tokens(&self, tokenizer: Tokenizer) -> u64 {
        let weights = match tokenizer {
            Tokenizer::Older => &WEIGHTS.older,
            Tokenizer::Newer => &WEIGHTS.newer,
        };
        let terms = self.0.iter().zip(weights);
        let sum: u64 = terms.map(|(&count, &weight)| u64::from(count) * u64::from(weight)).sum();
        (sum + WEIGHT_OF_TOKEN / 2) / WEIGHT_OF_TOKEN
    }
}

impl Default for TermCounts {
    fn default() -> TermCounts {
        TermCounts([0; Term::ALL.len()])
    }
}

impl Index<Term> for TermCounts {
    type Output = u32;

    fn index(&self, term: Term) -> &u32 {
        &self.0[term as usize]
    }
}

impl AddAssign<&TermCounts> for TermCounts {
    fn add_assign(&mut self, other: &TermCounts) {
        for (total, count) in self.0.iter_mut().zip(other.0) {
            *total = total.saturating_add(count);
        }
    }
}
