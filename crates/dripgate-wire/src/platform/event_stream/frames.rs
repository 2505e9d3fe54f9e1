//! AWS's binary event stream. A frame is its length, its headers' length, a CRC-32 of those two,
//! the headers, the payload, and a CRC-32 of everything before. Numbers are big-endian.

use bytes::{Buf, BufMut};

/// AWS's own libraries accept no larger frame.
const MAX_FRAME: usize = 16 << 20;
const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
const STRING: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum FrameError {
    #[error("a frame fails its checksum")]
    Checksum,
    #[error("a frame has an impossible length")]
    Length,
    #[error("a frame holds no event")]
    Content,
    #[error("it ends within a frame")]
    Truncated,
}

pub(super) struct Frame<'a> {
    headers: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes a frame off the front of `bytes`, unless more must come first.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Option<Frame<'a>>, FrameError> {
        let Some(prelude) = bytes.get(..PRELUDE) else { return Ok(None) };
        let mut lengths = checked(prelude)?;
        let total = lengths.get_u32() as usize;
        let headers = lengths.get_u32() as usize;
        if total > MAX_FRAME || total < headers.saturating_add(PRELUDE + CHECKSUM) {
            return Err(FrameError::Length);
        }
        let Some(frame) = bytes.split_off(..total) else { return Ok(None) };
        let (headers, payload) = checked(frame)?[PRELUDE..].split_at(headers);
        Ok(Some(Frame { headers, payload }))
    }

    /// Finds the value of a string header.
    pub fn header(&self, wanted: &str) -> Option<&'a str> {
        let mut rest = self.headers;
        loop {
            let name_length = rest.try_get_u8().ok()?;
            let name = rest.split_off(..usize::from(name_length))?;
            let length = match rest.try_get_u8().ok()? {
                // A value's type gives its length. In order, the types are two booleans, integers
                // of four sizes, bytes, a string, a time and a UUID.
                0 | 1 => 0,
                size @ 2..=5 => 1 << (size - 2),
                6 | STRING => rest.try_get_u16().ok()?.into(),
                8 => 8,
                9 => 16,
                _ => return None,
            };
            let value = rest.split_off(..length)?;
            if name == wanted.as_bytes() {
                return str::from_utf8(value).ok();
            }
        }
    }
}

/// Returns the bytes before the checksum that ends `bytes`, if it is their checksum.
fn checked(bytes: &[u8]) -> Result<&[u8], FrameError> {
    let (covered, sum) = bytes.split_last_chunk().ok_or(FrameError::Length)?;
    (crc32fast::hash(covered).to_be_bytes() == *sum).then_some(covered).ok_or(FrameError::Checksum)
}

/// Appends a frame with these string headers.
pub fn write(out: &mut Vec<u8>, headers: &[(&str, &str)], payload: &[u8]) {
    let start = out.len();
    let header_bytes: usize =
        headers.iter().map(|(name, value)| 4 + name.len() + value.len()).sum();
    out.put_u32((PRELUDE + header_bytes + payload.len() + CHECKSUM) as u32);
    out.put_u32(header_bytes as u32);
    out.put_u32(crc32fast::hash(&out[start..]));
    for (name, value) in headers {
        out.put_u8(name.len() as u8);
        out.put_slice(name.as_bytes());
        out.put_u8(STRING);
        out.put_u16(value.len() as u16);
        out.put_slice(value.as_bytes());
    }
    out.put_slice(payload);
    out.put_u32(crc32fast::hash(&out[start..]));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_the_published_test_vector() {
        let mut frame = Vec::new();
        write(&mut frame, &[], br#"{"foo": "bar"}"#);
        assert_eq!(frame[..12], [0, 0, 0, 30, 0, 0, 0, 0, 0xba, 0xf2, 0xf6, 0x8a]);
        assert_eq!(frame[26..], [0xae, 0x72, 0x58, 0xe4]);
    }

    #[test]
    fn an_impossible_length_is_refused_before_the_frame_arrives() {
        for (total, headers) in [(MAX_FRAME as u32 + 1, 0), (15, 0), (100, 85), (100, u32::MAX)] {
            let mut prelude = [total.to_be_bytes(), headers.to_be_bytes()].concat();
            prelude.put_u32(crc32fast::hash(&prelude));
            assert_eq!(Frame::take(&mut &prelude[..]).err(), Some(FrameError::Length));
        }
    }

    #[test]
    fn headers_of_other_types_are_skipped() {
        let headers = b"\x01a\x00\x01b\x04\0\0\0\0\x01c\x08\0\0\0\0\0\0\0\0\x01d\x07\0\x02hi";
        let frame = Frame { headers, payload: &[] };
        assert_eq!((frame.header("d"), frame.header("e")), (Some("hi"), None));
    }
}
