//! The start of every key in the store.

/// The number is the version of the store's format. The braces keep an organization's keys on one
/// shard of a cluster, so that one script can use them all.
pub(super) fn prefix(org: &str) -> String {
    format!("dripgate:1:{{{org}}}")
}
