//! Handles to the engine's tables. Rows are never removed, so a handle stays valid.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

pub(crate) trait Id: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $visibility:vis $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(u32);

        impl Id for $name {
            fn new(index: usize) -> $name {
                $name(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    pub OrgId;
    pub WorkspaceId;
    /// One credential at one upstream.
    pub AccountId;
    /// One pool of an account.
    pub UpstreamPoolId;
    /// A workspace's traffic for one pool over one list of lanes.
    pub FlowId;
    pub(crate) OrgPoolId;
    pub(crate) WorkspacePoolId;
    pub(crate) LineId;
}

impl FlowId {
    pub(crate) const FIRST: FlowId = FlowId(0);
}

/// Models that share buckets. The caller numbers its pools as it likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId(pub u32);

slotmap::new_key_type! {
    /// One request, from its arrival until it is refused or settled. A spent ticket is ignored.
    pub struct Ticket;
}

#[derive(Debug)]
pub(crate) struct Table<I, T>(Vec<T>, PhantomData<I>);

impl<I: Id, T> Table<I, T> {
    pub fn push(&mut self, row: T) -> I {
        self.0.push(row);
        I::new(self.0.len() - 1)
    }

    pub fn push_default(&mut self) -> I
    where
        T: Default,
    {
        self.push(T::default())
    }
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Table(Vec::new(), PhantomData)
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}
