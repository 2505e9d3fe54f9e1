//! The start of every key in the store.

/// The number is the version of the store's format. The braces keep an organization's keys on one
/// shard of a cluster, so that one script can use them all.
pub(super) fn prefix(org: &str) -> String {
    format!("dripgate:1:{{{org}}}")
}

/// The key of something that belongs to the whole fleet. It cannot be taken for an organization's,
/// because no organization can have the name `*`.
pub(super) fn fleet_wide_key(name: &str) -> String {
    format!("{}:{name}", prefix("*"))
}
