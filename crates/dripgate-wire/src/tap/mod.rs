//! Meters a reply as it passes. The tap only observes: the caller forwards the bytes.
//!
//! Memory is bounded. Of one event the first 1 MiB is read and the rest skipped, and a JSON reply
//! over 16 MiB is not metered. Both caps apply after decompression.

mod output;
mod reading;
pub(crate) mod sse;

use std::io::{self, Write};
use std::mem;

use flate2::write::MultiGzDecoder;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use crate::catalog::Tokenizer;
use crate::encoding::Encoding;
use crate::headers;
use crate::usage::Usage;
pub use output::text_length;
use reading::Reading;
use sse::Framer;

const MAX_JSON_REPLY: usize = 16 << 20;

/// An `error` event in a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamError {
    /// Such as `overloaded_error`.
    pub kind: String,
    /// Nothing but pings came before it.
    pub first: bool,
}

pub struct Tap {
    decoder: Decoder,
    is_stream: bool,
}

enum Decoder {
    Identity(Body),
    Gzip(Box<MultiGzDecoder<Body>>),
}

impl Tap {
    /// A tap for the reply with these headers. Under any encoding but gzip it meters nothing.
    pub fn new(headers: &HeaderMap, tokenizer: Tokenizer) -> Tap {
        let body = |format| Body { format, reading: Reading::new(tokenizer) };
        let format = Format::of(headers);
        let is_stream = matches!(format, Format::Events(_));
        let decoder = match Encoding::of_reply(headers) {
            Encoding::Identity => Decoder::Identity(body(format)),
            Encoding::Gzip => Decoder::Gzip(Box::new(MultiGzDecoder::new(body(format)))),
            Encoding::Deflate | Encoding::Other => Decoder::Identity(body(Format::Closed)),
        };
        Tap { decoder, is_stream }
    }

    /// The reply is server-sent events.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// Reads the next piece of the body, which may end anywhere.
    pub fn feed(&mut self, chunk: &[u8]) {
        match &mut self.decoder {
            Decoder::Identity(body) => body.feed(chunk),
            Decoder::Gzip(gzip) if matches!(gzip.get_ref().format, Format::Closed) => {}
            Decoder::Gzip(gzip) => {
                // Without the flush, the decoder would hold the latest events back.
                if gzip.write_all(chunk).and_then(|()| gzip.flush()).is_err() {
                    gzip.get_mut().finish();
                }
            }
        }
    }

    /// The body has ended. A JSON reply is read only now.
    pub fn finish(&mut self) {
        match &mut self.decoder {
            Decoder::Identity(body) => body.finish(),
            Decoder::Gzip(gzip) => gzip.get_mut().finish(),
        }
    }

    /// What the reply has reported up to now.
    pub fn usage(&self) -> Option<&Usage> {
        self.reading().usage.as_ref()
    }

    /// Output tokens: estimated from the deltas until the reply reports its total.
    pub fn output_so_far(&self) -> u64 {
        self.reading().output_so_far()
    }

    /// The reply ended in good order, so [`Tap::usage`] is final.
    pub fn is_complete(&self) -> bool {
        self.reading().is_complete
    }

    /// An event other than a ping has been read.
    pub fn has_event(&self) -> bool {
        self.reading().has_event
    }

    pub fn error(&self) -> Option<&StreamError> {
        self.reading().error.as_ref()
    }

    /// A thinking block is open, so output is being generated that deltas may not show.
    pub fn is_thinking_unseen(&self) -> bool {
        self.reading().is_thinking
    }

    fn reading(&self) -> &Reading {
        match &self.decoder {
            Decoder::Identity(body) => &body.reading,
            Decoder::Gzip(gzip) => &gzip.get_ref().reading,
        }
    }
}

enum Format {
    Events(Framer),
    Json(Vec<u8>),
    /// Ended, too long or unreadable: further bytes are ignored.
    Closed,
}

impl Format {
    fn of(headers: &HeaderMap) -> Format {
        let content_type = headers::text(headers, CONTENT_TYPE).unwrap_or_default();
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        if media_type.eq_ignore_ascii_case("text/event-stream") {
            Format::Events(Framer::default())
        } else {
            Format::Json(Vec::new())
        }
    }
}

/// The decoded body.
struct Body {
    format: Format,
    reading: Reading,
}

impl Body {
    fn feed(&mut self, bytes: &[u8]) {
        match &mut self.format {
            Format::Events(framer) => framer.feed(bytes, |event| self.reading.event(&event)),
            Format::Json(json) if json.len() + bytes.len() <= MAX_JSON_REPLY => {
                json.extend_from_slice(bytes);
            }
            Format::Json(_) | Format::Closed => self.format = Format::Closed,
        }
    }

    fn finish(&mut self) {
        match mem::replace(&mut self.format, Format::Closed) {
            Format::Events(framer) => framer.finish(|event| self.reading.event(&event)),
            Format::Json(json) => self.reading.whole_message(&json),
            Format::Closed => {}
        }
    }
}

impl Write for Body {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
