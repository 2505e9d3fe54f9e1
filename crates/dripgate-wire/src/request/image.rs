//! Counts an image by the size in its header.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::estimate::{Term, TermCounts};

/// An image costs a token for each square of this many pixels a side.
const PATCH_SIDE: usize = 28;
/// The API scales a larger image down to one of these numbers of tokens, by the model.
const STANDARD_CAP: usize = 1_568;
const HIGH_RESOLUTION_CAP: usize = 4_784;
/// These many bytes of base64 are decoded, one try after another, until the size is found. Most
/// formats state it at once, but a JPEG does so after its thumbnail and colour profile.
const HEADER_LENGTHS: [usize; 3] = [1 << 10, 1 << 15, 1 << 19];

/// An image of unknown size, as behind a URL or a file id, is taken to reach the standard cap.
pub(super) fn count(base64: &[u8], counts: &mut TermCounts) {
    let patches = patches(base64).unwrap_or(STANDARD_CAP);
    counts.add(Term::Image, 1);
    counts.add(Term::StandardPatch, patches.min(STANDARD_CAP));
    counts.add(Term::HighResolutionPatch, patches.min(HIGH_RESOLUTION_CAP));
}

fn patches(base64: &[u8]) -> Option<usize> {
    let size = HEADER_LENGTHS.into_iter().find_map(|length| {
        let header = STANDARD.decode(base64.get(..length).unwrap_or(base64)).ok()?;
        imagesize::blob_size(&header).ok()
    })?;
    Some(size.width.div_ceil(PATCH_SIDE).saturating_mul(size.height.div_ceil(PATCH_SIDE)))
}
