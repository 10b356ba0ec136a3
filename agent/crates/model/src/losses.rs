//! Everything that the agent failed to see, by reason. docs/metrics.md says what each costs.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Loss {
    SpillMapFull,
    ProcessMapFull,
    ProcessTableFull,
    LifecycleRingFull,
    ThreadMapFull,
    ArgumentsUnreadable,
    DriverTableFull,
    OperandsSpilled,
    EntryNotSeen,
    Malformed,
    KernelLogOverrun,
    LookupQueueFull,
}

impl Loss {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the call itself was counted, and only a detail of it is missing.
    pub fn is_partial(self) -> bool {
        matches!(
            self,
            Self::ProcessTableFull
                | Self::ThreadMapFull
                | Self::ArgumentsUnreadable
                | Self::DriverTableFull
                | Self::OperandsSpilled
                | Self::LookupQueueFull
        )
    }
}

#[derive(Clone, Debug, Default)]
pub struct Losses([u64; Loss::ALL.len()]);

impl Losses {
    pub fn add(&mut self, loss: Loss, count: u64) {
        self.0[loss as usize] += count;
    }

    pub fn get(&self, loss: Loss) -> u64 {
        self.0[loss as usize]
    }
}
