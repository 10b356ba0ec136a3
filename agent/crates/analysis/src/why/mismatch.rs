//! Finds the first collective that the ranks of a communicator did not all issue alike.

use std::collections::BTreeMap;

use warpwatch_model::cuda::NCCL_TYPE_BYTES;
use warpwatch_model::ranks::CommunicatorCall;

use super::groups::RankGroup;

/// One form of a collective, with the members that issued it so.
pub struct Variant<'a> {
    pub call: &'a CommunicatorCall,
    pub members: Vec<usize>,
}

pub struct Mismatch<'a> {
    pub communicator: &'a str,
    /// There are at least two, and the commonest comes first.
    pub variants: Vec<Variant<'a>>,
    /// Whether more than half of the communicator's ranks agree, so that the others are the odd ones.
    pub has_majority: bool,
}

pub fn find<'a>(group: &RankGroup<'a>) -> Option<Mismatch<'a>> {
    let mut by_sequence = BTreeMap::<_, BTreeMap<_, Variant>>::new();
    for (_, side) in group.counted_sides() {
        for call in &side.calls.recent_collectives {
            // NCCL moves bytes, so two types of one size in all do not stop it.
            let element_bytes = NCCL_TYPE_BYTES.get(call.data_type as usize).copied().unwrap_or(1);
            let form = (&call.function, call.count.saturating_mul(element_bytes.into()), call.peer);
            let variant = by_sequence.entry(call.sequence).or_default().entry(form);
            variant.or_insert(Variant { call, members: Vec::new() }).members.push(side.member);
        }
    }
    let forms = by_sequence.into_values().find(|forms| forms.len() > 1)?;
    let mut variants: Vec<_> = forms.into_values().collect();
    variants.sort_by_key(|variant| std::cmp::Reverse(variant.members.len()));
    let has_majority = variants[0].members.len() > group.size as usize / 2;
    Some(Mismatch { communicator: group.id, variants, has_majority })
}
