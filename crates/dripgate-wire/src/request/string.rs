//! Finds the end of a JSON string without decoding it. Most of a request's bytes pass through here.
//!
//! A string's *canonical* spelling escapes only quotes, backslashes and control characters, each in
//! the shortest way. The official SDKs write that spelling, so their strings are read where they
//! lie. Any other string is respelled into a copy.
//!
//! [`take`] alternates between two loops. The slow one reads an escape, or up to nine other bytes,
//! at each step. The fast one skips whole blocks that hold nothing but characters and the commonest
//! escapes, and stops before any other block, which the slow loop then reads. The invariant is that
//! the slow loop never resumes in the middle of an escape. A property test holds the result to
//! serde_json's.

use std::borrow::Cow;
use std::io::Write;

use multiversion::multiversion;

/// A string's content, or another value's JSON, in the canonical spelling that this module describes
/// and without white space between tokens. A client's way of writing JSON thus changes neither the
/// estimate nor the digests.
pub(super) type Text<'a> = Cow<'a, [u8]>;

/// Bytes are tested this many at a time, in a loop that the compiler vectorises.
const BLOCK: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Literal<'a> {
    /// These are the bytes between the quotes, whose escapes are known to be valid.
    inside: &'a [u8],
    pub is_canonical: bool,
}

/// Moves `json` from just after an opening quote to just after the closing one. Returns `None` if
/// the string is malformed.
#[inline(always)]
pub(super) fn take<'a>(json: &mut &'a [u8]) -> Option<Literal<'a>> {
    let mut at = 0;
    let mut is_canonical = true;
    // Most strings are short keys, for which a block's test would be wasted.
    let mut slow_until = BLOCK / 2;
    loop {
        match *json.get(at..)? {
            [b'"', ..] => break,
            [b'\\', b'"' | b'\\' | b'n' | b't' | b'r' | b'b' | b'f', ..] => at += 2,
            [b'\\', b'/', ..] => {
                at += 2;
                is_canonical = false;
            }
            [b'\\', b'u', ref digits @ ..] => {
                code_unit(digits)?;
                at += 6;
                is_canonical = false;
            }
            [] | [b'\\' | ..b' ', ..] => return None,
            [_, ref rest @ ..] => at += 1 + bare_length(rest),
        }
        // After a backslash, the next byte could be taken for an escaped one.
        if at >= slow_until && json[at - 1] != b'\\' {
            at += ordinary_length(&json[at - 1..]);
            slow_until = at + BLOCK;
            // The last block may have ended inside an escape.
            at -= usize::from(json[at - 1] == b'\\');
        }
    }
    let inside = &json[..at];
    *json = &json[at + 1..];
    Some(Literal { inside, is_canonical })
}

/// Counts how many of the first eight bytes come before a quote, a backslash or a control
/// character. With fewer than eight bytes left it returns zero, which is always safe.
#[inline(always)]
fn bare_length(bytes: &[u8]) -> usize {
    let Some(word) = bytes.first_chunk().copied().map(u64::from_le_bytes) else { return 0 };
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    // `less` sets the top bit of each byte that is less than `than`. A borrow can set a wrong bit
    // only after the first such byte, and only the first is used.
    let less = |word: u64, than: u8| word.wrapping_sub(each(than)) & !word & each(0x80);
    let stops = less(word, b' ') | less(word ^ each(b'"'), 1) | less(word ^ each(b'\\'), 1);
    stops.trailing_zeros() as usize / 8
}

/// Counts the bytes after the first that hold nothing but characters and the commonest escapes, in
/// whole blocks. The first byte is there so that each byte can be compared with the one before it.
#[multiversion(targets("x86_64+avx2"))]
fn ordinary_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    for (block, before) in
        bytes[1..].as_chunks::<BLOCK>().0.iter().zip(bytes.as_chunks::<BLOCK>().0)
    {
        let mut is_unusual = false;
        for (&byte, &previous) in block.iter().zip(before) {
            let is_common = (byte == b'"') | (byte == b'n') | (byte == b't');
            is_unusual |= (byte < b' ') | if previous == b'\\' { !is_common } else { byte == b'"' };
        }
        if is_unusual {
            break;
        }
        length += BLOCK;
    }
    length
}

/// Reads the four hexadecimal digits of a `\u` escape.
fn code_unit(digits: &[u8]) -> Option<u16> {
    let digit = |&byte: &u8| char::from(byte).to_digit(16).map(|value| value as u16);
    digits.get(..4)?.iter().try_fold(0, |unit, byte| Some(unit << 4 | digit(byte)?))
}

impl<'a> Literal<'a> {
    /// Returns the canonical spelling.
    #[inline(always)]
    pub fn text(self) -> Text<'a> {
        if self.is_canonical { self.inside.into() } else { respell(self.inside).into() }
    }
}

/// Copies a string in its canonical spelling. A lone surrogate becomes U+FFFD.
fn respell(mut rest: &[u8]) -> Vec<u8> {
    let mut canonical = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'\\', rest) {
        canonical.extend_from_slice(&rest[..at]);
        rest = &rest[at..];
        let units = std::iter::from_fn(|| {
            let unit = code_unit(rest.strip_prefix(br"\u")?)?;
            rest = &rest[6..];
            Some(unit)
        });
        for decoded in char::decode_utf16(units) {
            push_canonical(&mut canonical, decoded.unwrap_or(char::REPLACEMENT_CHARACTER));
        }
        match *rest {
            [b'\\', b'/', ..] => canonical.push(b'/'),
            [b'\\', letter, ..] => canonical.extend([b'\\', letter]),
            _ => continue,
        }
        rest = &rest[2..];
    }
    canonical.extend_from_slice(rest);
    canonical
}

fn push_canonical(canonical: &mut Vec<u8>, character: char) {
    const SHORT: [(char, u8); 7] = [
        ('"', b'"'),
        ('\\', b'\\'),
        ('\n', b'n'),
        ('\t', b't'),
        ('\r', b'r'),
        ('\x08', b'b'),
        ('\x0c', b'f'),
    ];
    match SHORT.iter().find(|(escaped, _)| *escaped == character) {
        Some(&(_, letter)) => canonical.extend([b'\\', letter]),
        None if character < ' ' => drop(write!(canonical, r"\u{:04x}", u32::from(character))),
        None => canonical.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

/// Returns the string that a canonical spelling stands for.
pub(super) fn decode(canonical: &[u8]) -> String {
    serde_json::from_slice(&[b"\"", canonical, b"\""].concat()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4_000))]

        #[test]
        fn agrees_with_serde_json(
            json in r#"([a-z ]{0,40}|\\[nt"\\]|\\[/rbfq]|\\u00[0-7][0-9a-f]|\\ud83d\\ude00|é|\\|"|\x01){0,12}"x{0,70}"#
        ) {
            let quoted = format!("\"{json}");
            let mut strings = serde_json::Deserializer::from_str(&quoted).into_iter::<String>();
            let expected = strings.next().and_then(Result::ok);
            // Only a lone surrogate, which a stray backslash can leave, is ours alone to accept.
            prop_assume!(expected.is_some() || !json.contains(r"\\ud83d"));

            let mut rest = json.as_bytes();
            let canonical = take(&mut rest).map(|literal| [b"\"", &*literal.text(), b"\""].concat());
            prop_assert_eq!(&canonical, &expected.map(|text| serde_json::to_vec(&text).unwrap()));
            prop_assert!(canonical.is_none() || rest.len() == quoted.len() - strings.byte_offset());
        }
    }
}
