//! The content encodings of requests and replies.

use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use crate::headers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Deflate,
    /// Any other encoding, or a list of several.
    Other,
}

impl Encoding {
    /// Reads the value of a `content-encoding` header.
    pub fn from_name(name: &[u8]) -> Encoding {
        match name.to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Encoding::Identity,
            b"gzip" | b"x-gzip" => Encoding::Gzip,
            b"deflate" => Encoding::Deflate,
            _ => Encoding::Other,
        }
    }

    /// A reply cannot be refused, so a header that is not text counts as absent.
    pub fn of_reply(headers: &HeaderMap) -> Encoding {
        Encoding::from_name(headers::text(headers, CONTENT_ENCODING).unwrap_or_default().as_bytes())
    }
}
