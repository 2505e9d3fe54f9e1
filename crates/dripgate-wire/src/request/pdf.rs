//! Counts a PDF's pages, with a bounded amount of work.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::bufread::ZlibDecoder;
use memchr::memmem;

/// A document behind a URL or a file id cannot be opened, and is assumed to have this many pages.
pub(super) const UNSEEN_PAGES: usize = 3;
/// Larger files are not opened, because the scan runs on a request thread.
const MAX_OPENED_BYTES: usize = 2 << 20;
/// A file whose pages cannot be counted is assumed to have a page for each this many bytes.
const BYTES_PER_PAGE: usize = 100_000;
/// The API takes no longer document.
const MAX_PAGES: usize = 600;
const MAX_OBJECT_STREAMS: usize = 64;

pub(super) fn pages(base64: &[u8]) -> usize {
    let size = base64.len() / 4 * 3;
    let mut pages = 0;
    if size <= MAX_OPENED_BYTES
        && let Ok(file) = STANDARD.decode(base64)
    {
        pages = page_objects(&file) + page_objects(&packed_objects(&file));
    }
    if pages == 0 {
        pages = size.div_ceil(BYTES_PER_PAGE);
    }
    pages.min(MAX_PAGES)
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

/// Decompresses the object streams, where PDF 1.5 and later may keep their pages. The output is
/// bounded by the size of the file, so that a small file cannot cause much work.
fn packed_objects(file: &[u8]) -> Vec<u8> {
    let budget = (file.len() * 4).min(MAX_OPENED_BYTES);
    let mut objects = Vec::new();
    let mut rest = file;
    for _ in 0..MAX_OBJECT_STREAMS {
        let Some(stream) = after(rest, b"/ObjStm").and_then(|rest| after(rest, b"stream")) else {
            break;
        };
        let room = budget.saturating_sub(objects.len()) as u64;
        let mut decoder = ZlibDecoder::new(stream.trim_ascii_start()).take(room);
        // An encrypted or damaged stream adds what could be read of it.
        let _ = decoder.read_to_end(&mut objects);
        rest = decoder.into_inner().into_inner();
    }
    objects
}

fn after<'a>(bytes: &'a [u8], word: &[u8]) -> Option<&'a [u8]> {
    bytes.get(memmem::find(bytes, word)? + word.len()..)
}
