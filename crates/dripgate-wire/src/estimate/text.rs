//! Counts text by character class. This is the scan's inner loop.

use super::{Tally, Term};

/// Short enough for one-byte counters, which let the compiler vectorise the loop, and a whole
/// number of vectors.
const CHUNK: usize = 224;

impl Tally {
    pub(crate) fn add_text(&mut self, text: &[u8]) {
        let [first, rest @ ..] = text else { return };
        self.add_ascii(&[*first], b".");
        for (chunk, before) in rest.chunks(CHUNK).zip(text.chunks(CHUNK)) {
            self.add_ascii(chunk, before);
        }
        self.add_non_ascii(text);
    }

    /// Schemas repeat a few keywords, so their ASCII is counted at one rate: that of `term`.
    pub(crate) fn add_schema(&mut self, term: Term, json: &[u8]) {
        let non_ascii_bytes = self.add_non_ascii(json);
        self.add(term, json.len() - non_ascii_bytes);
    }

    /// `before` holds the byte that comes before each byte of `chunk`.
    fn add_ascii(&mut self, chunk: &[u8], before: &[u8]) {
        let [mut letters, mut capitals, mut rare, mut digits] = [0_u8; 4];
        let [mut ascii, mut blanks, mut breaks, mut indents] = [0_u8; 4];
        for (&byte, &previous) in chunk.iter().zip(before) {
            let within = |first: u8, last: u8| u8::from(byte.wrapping_sub(first) <= last - first);
            let is = |other: u8| u8::from(byte == other);
            letters += within(b'a', b'z');
            capitals += within(b'A', b'Z');
            rare += within(b'j', b'k') + is(b'q') + is(b'x') + is(b'z');
            digits += within(b'0', b'9');
            ascii += within(0, 0x7f);
            blanks += within(0, b' ');
            breaks += is(b'\n');
            indents += u8::from(byte.max(previous) <= b' ');
        }
        let unspaced = blanks == 0 && chunk.len() >= CHUNK / 4;
        self.add(
            if unspaced { Term::UnspacedLetter } else { Term::Letter },
            (letters - rare).into(),
        );
        self.add(Term::Capital, capitals.into());
        self.add(Term::RareLetter, rare.into());
        self.add(Term::Digit, digits.into());
        self.add(Term::Punctuation, (ascii - letters - capitals - digits - blanks).into());
        self.add(Term::Gap, (blanks - indents).into());
        self.add(Term::LineBreak, breaks.into());
        self.add(Term::Indent, indents.into());
    }

    /// Returns how many bytes are not ASCII.
    fn add_non_ascii(&mut self, text: &[u8]) -> usize {
        let mixed_chunks = text.chunks(64).filter(|chunk| !chunk.is_ascii());
        let mut bytes = 0;
        for &byte in mixed_chunks.flatten().filter(|byte| !byte.is_ascii()) {
            bytes += 1;
            if let Some(script) = script_led_by(byte) {
                self.add(script, 1);
            }
        }
        bytes
    }
}

/// The first byte of a UTF-8 sequence is enough to tell the scripts apart.
fn script_led_by(byte: u8) -> Option<Term> {
    Some(match byte {
        ..0xc0 => return None,
        0xc0..=0xcd => Term::AccentedLatin,
        0xd0..=0xd3 => Term::Cyrillic,
        0xce..=0xcf | 0xd4..=0xdf => Term::OtherAlphabet,
        0xe0 => Term::Indic,
        0xe1 => Term::ExtendedScript,
        0xe2 => Term::Symbol,
        0xe3..=0xef => Term::EastAsian,
        0xf0.. => Term::Emoji,
    })
}
