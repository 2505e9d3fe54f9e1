//! Counts a PDF's pages and their text, with a bounded amount of work.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::bufread::ZlibDecoder;
use memchr::memmem;

use crate::estimate::{Term, TermCounts};

/// A document behind a URL or a file id cannot be opened, and is assumed to have this many pages.
const UNSEEN_PAGES: usize = 3;
/// A page whose text cannot be read is assumed to have this many characters.
const USUAL_PAGE_CHARACTERS: usize = 1_800;
/// Larger files are not opened, because the scan runs on a request thread.
const MAX_OPENED_BYTES: usize = 2 << 20;
/// A file whose pages cannot be counted is assumed to have a page for each this many bytes.
const BYTES_PER_PAGE: usize = 100_000;
/// The API takes no longer document.
const MAX_PAGES: usize = 600;
/// A file's streams may expand to this many times its size, so a small file cannot cause much work.
const MAX_EXPANSION: usize = 8;
const MAX_STREAMS: usize = 2 * MAX_PAGES;

pub(super) fn count_unseen(counts: &mut TermCounts) {
    add(counts, UNSEEN_PAGES, None);
}

pub(super) fn count(base64: &[u8], counts: &mut TermCounts) {
    let size = base64.len() / 4 * 3;
    let mut pages = 0;
    let mut characters = None;
    if size <= MAX_OPENED_BYTES
        && let Ok(file) = STANDARD.decode(base64)
    {
        let streams = read_streams(&file);
        pages = page_objects(&file) + streams.packed_pages;
        characters = streams.is_whole.then_some(streams.characters);
    }
    if pages == 0 {
        pages = size.div_ceil(BYTES_PER_PAGE);
        characters = None;
    }
    add(counts, pages.min(MAX_PAGES), characters);
}

fn add(counts: &mut TermCounts, pages: usize, characters: Option<usize>) {
    counts.add(Term::PdfPage, pages);
    counts.add(Term::PdfCharacter, characters.unwrap_or(pages * USUAL_PAGE_CHARACTERS));
}

/// Counts `/Type /Page`, but not `/Type /Pages`.
fn page_objects(objects: &[u8]) -> usize {
    let is_page_type = |&at: &usize| {
        let next = objects.get(at + b"/Page".len());
        objects[..at].trim_ascii_end().ends_with(b"/Type")
            && !next.is_some_and(u8::is_ascii_alphanumeric)
    };
    memmem::find_iter(objects, b"/Page").filter(is_page_type).count()
}

/// What a file's streams hold.
#[derive(Default)]
struct Streams {
    /// PDF 1.5 and later may keep their page objects in compressed streams.
    packed_pages: usize,
    characters: usize,
    /// Every stream that may hold text has been read.
    is_whole: bool,
}

fn read_streams(file: &[u8]) -> Streams {
    let mut streams = Streams { is_whole: true, ..Streams::default() };
    let mut budget = (file.len() * MAX_EXPANSION).min(2 * MAX_OPENED_BYTES);
    let mut inflated = Vec::new();
    let mut rest = file;
    for _ in 0..MAX_STREAMS {
        let Some((before, after)) = split_at_word(rest, b"stream") else { return streams };
        let (data, after) = split_at_word(after, b"endstream").unwrap_or((after, b""));
        rest = after;
        let dictionary = &before[memmem::rfind(before, b"obj").unwrap_or(0)..];
        let has = |name: &[u8]| memmem::find(dictionary, name).is_some();
        // Pictures and fonts are most of a file, and hold no text.
        if (has(b"/Subtype") && !has(b"/Form")) || has(b"/Length1") {
            continue;
        }
        let content = if has(b"/Filter") {
            inflated.clear();
            let mut decoder = ZlibDecoder::new(data.trim_ascii_start()).take(budget as u64);
            // An encrypted or damaged stream adds what could be read of it.
            let is_read = decoder.read_to_end(&mut inflated).is_ok();
            budget -= inflated.len();
            streams.is_whole &= is_read && budget > 0;
            &inflated
        } else {
            data
        };
        if has(b"/ObjStm") {
            streams.packed_pages += page_objects(content);
        } else if memmem::find(content, b"Tf").is_some() {
            streams.characters += shown_characters(content);
        }
    }
    Streams { is_whole: false, ..streams }
}

/// Counts the characters in the strings between `BT` and `ET`, where a page shows its text.
fn shown_characters(mut content: &[u8]) -> usize {
    let mut characters = 0;
    let mut is_in_text = false;
    while let Some(&byte) = content.split_off_first() {
        match (byte, content.first()) {
            (b'B', Some(b'T')) => is_in_text = true,
            (b'E', Some(b'T')) => is_in_text = false,
            (b'(', _) if is_in_text => characters += take_string(&mut content),
            (b'<', _) if is_in_text => {
                let digits = content.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
                // Fonts that are shown in hexadecimal mostly have two bytes for a character.
                characters += digits.div_ceil(4);
                content = &content[digits..];
            }
            _ => {}
        }
    }
    characters
}

/// Moves past the parenthesis that closes a string, and returns the string's length.
fn take_string(content: &mut &[u8]) -> usize {
    let mut length = 0;
    while let Some(&byte) = content.split_off_first() {
        match byte {
            b')' => break,
            b'\\' => *content = content.get(1..).unwrap_or_default(),
            // A zero is the first half of a character of two bytes.
            0 => continue,
            _ => {}
        }
        length += 1;
    }
    length
}

fn split_at_word<'a>(bytes: &'a [u8], word: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = memmem::find(bytes, word)?;
    Some((&bytes[..at], &bytes[at + word.len()..]))
}
