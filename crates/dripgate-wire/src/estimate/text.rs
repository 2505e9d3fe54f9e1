//! Counts text by character class. This is the scan's inner loop.
//!
//! The input is text as canonical JSON spells it, so a line break is a backslash and an `n`. ASCII
//! is counted in chunks, by a loop that has no branches and that the compiler vectorises; that is
//! why it uses `&` and `|` on booleans. The class of a byte depends only on the two bytes before
//! it, so each chunk is read through a window that starts two bytes early. Text that is not all
//! ASCII is read a second time, for its scripts.

use multiversion::multiversion;

use super::{Term, TermCounts};

/// A chunk is short enough for one-byte counters, which let the compiler vectorise the loop, and it
/// is a whole number of vectors.
const CHUNK: usize = 224;
const VECTOR: usize = 32;

impl TermCounts {
    pub(crate) fn add_text(&mut self, text: &[u8]) {
        if add_chunks(self, text) < text.len() {
            self.add_non_ascii(text);
        }
    }

    /// Schemas repeat a few keywords, so their ASCII is counted at one rate: that of `term`.
    pub(crate) fn add_schema(&mut self, term: Term, json: &[u8]) {
        let non_ascii_bytes = self.add_non_ascii(json);
        self.add(term, json.len() - non_ascii_bytes);
    }

    /// Counts the `length` bytes that follow the first two of `window`, and returns how many of
    /// them are ASCII.
    #[inline(always)]
    fn add_ascii(&mut self, window: &[u8], length: usize) -> usize {
        let mut letters = 0_u8;
        let mut capitals = 0_u8;
        let mut rare = 0_u8;
        let mut digits = 0_u8;
        let mut non_ascii = 0_u8;
        let mut spaces = 0_u8;
        let mut escapes = 0_u8;
        let mut escaped_blanks = 0_u8;
        let mut breaks = 0_u8;
        let mut gaps = 0_u8;
        for ((&byte, &last), &before) in window[2..].iter().zip(&window[1..]).zip(window) {
            let within = |first: u8, end: u8| byte.wrapping_sub(first) <= end - first;
            let is_escaped = (last == b'\\') & (before != b'\\');
            // An escaped letter is white space, and an escaped quote or backslash is not.
            let is_escaped_blank = is_escaped & (byte >= b'a');
            let follows_blank = (last == b' ') | ((before == b'\\') & (last >= b'a'));
            // An escape is known for what it is one byte late. After an `n` it is taken to follow
            // a line break.
            let opens_gap = ((byte == b' ') & !follows_blank)
                | (is_escaped_blank & (before != b' ') & (before != b'n'));
            letters += u8::from(within(b'a', b'z'));
            capitals += u8::from(within(b'A', b'Z'));
            // Setting bit 1 turns `x` into `z`, so one comparison finds both.
            rare += u8::from(within(b'j', b'k') | (byte == b'q') | (byte | 2 == b'z'));
            digits += u8::from(within(b'0', b'9'));
            non_ascii += u8::from(!byte.is_ascii());
            spaces += u8::from(byte == b' ');
            escapes += u8::from(is_escaped);
            escaped_blanks += u8::from(is_escaped_blank);
            breaks += u8::from(is_escaped & (byte == b'n'));
            gaps += u8::from(opens_gap);
        }
        let ascii = length - usize::from(non_ascii);
        let blanks = spaces + escaped_blanks;
        let classified = usize::from(letters + capitals + digits + spaces) + usize::from(escapes);
        // Base64 may be broken into lines. Two fifths of it are capitals, and as many small letters.
        let is_base64 = spaces == 0
            && length >= CHUNK / 4
            && usize::from(capitals.min(letters)) > length / 4
            && classified > length - length / 8;
        if is_base64 {
            self.add(Term::Base64Byte, ascii);
            return ascii;
        }
        let unspaced = blanks == 0 && length >= CHUNK / 4;
        self.add(
            if unspaced { Term::UnspacedLetter } else { Term::Letter },
            letters.saturating_sub(rare).saturating_sub(escaped_blanks).into(),
        );
        self.add(Term::Capital, capitals.into());
        self.add(Term::RareLetter, rare.into());
        self.add(Term::Digit, digits.into());
        self.add(Term::Punctuation, ascii.saturating_sub(classified));
        self.add(Term::Gap, gaps.into());
        self.add(Term::LineBreak, breaks.into());
        self.add(Term::Indent, (blanks - gaps).into());
        ascii
    }

    /// Counts characters by their script, and returns how many bytes are not ASCII.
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

/// Counts the ASCII in `text`, and returns how many bytes of it there are.
#[multiversion(targets("x86_64+avx2"))]
fn add_chunks(counts: &mut TermCounts, text: &[u8]) -> usize {
    let mut ascii = 0;
    for start in (0..text.len()).step_by(CHUNK) {
        let chunk = &text[start..text.len().min(start + CHUNK)];
        ascii += match text.get(start.wrapping_sub(2)..start + CHUNK) {
            Some(window) => counts.add_ascii(window, CHUNK),
            // The first and the last chunk are padded with zeros, which count as nothing.
            None => {
                let mut window = [0; 2 + CHUNK];
                window[..2].copy_from_slice(text[..start].last_chunk().unwrap_or(b".."));
                window[2..][..chunk.len()].copy_from_slice(chunk);
                counts.add_ascii(&window[..2 + chunk.len().next_multiple_of(VECTOR)], chunk.len())
            }
        };
    }
    ascii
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
