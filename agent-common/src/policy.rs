//! What the probes do differently for a process whose links are not the same as everyone's.

use bytemuck::{Pod, Zeroable};

/// This is more than the processes that can have links of their own, or go without any.
pub const MAX_POLICIES: usize = 1024;
/// The key of the policy for every process without one of its own.
pub const DEFAULT_POLICY: u32 = 0;

/// A set of calls, by the `api` of their events.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ApiSet([u64; 4]);

impl ApiSet {
    #[inline(always)]
    pub fn contains(&self, api: u8) -> bool {
        self.0[usize::from(api / 64)] >> (api % 64) & 1 != 0
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0[0] | self.0[1] | self.0[2] | self.0[3] == 0
    }

    pub fn insert(&mut self, api: u8) {
        self.0[usize::from(api / 64)] |= 1 << (api % 64);
    }

    pub fn union(self, other: Self) -> Self {
        Self(core::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn without(self, other: Self) -> Self {
        Self(core::array::from_fn(|word| self.0[word] & !other.0[word]))
    }
}

impl FromIterator<u8> for ApiSet {
    fn from_iter<T: IntoIterator<Item = u8>>(apis: T) -> Self {
        let mut set = Self::default();
        apis.into_iter().for_each(|api| set.insert(api));
        set
    }
}

/// One process's policy, keyed by its pid in the agent's namespace. Only the agent writes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ProcessPolicy {
    /// The frequent calls whose ends are probed in this process now, and so can await their results.
    pub results: ApiSet,
    /// The calls that add to the process's [`HitCounts`].
    pub counted: ApiSet,
}

/// How often a process has trapped in the calls that its policy counts. Only the probes write it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct HitCounts {
    pub entries: u64,
    pub exits: u64,
}
