//! Compilations that are under way. A link compiles each input as it is added, so its time is
//! that of all its calls, and it counts once: when it completes, or when a step fails.

use rustc_hash::FxHashMap;
use warpwatch_model::snapshot::InternedName;

use crate::classified_call::{CallKind, ClassifiedCall};

/// Programs that are made and never compiled are not seen to go, so the table starts over.
const MAX_UNDER_WAY: usize = 256;

#[derive(Default)]
struct UnderWay {
    name: Option<InternedName>,
    duration_ns: u64,
}

#[derive(Default)]
pub struct Compilations(FxHashMap<u64, UnderWay>);

impl Compilations {
    pub fn begin(&mut self, handle: u64, name: Option<InternedName>) {
        self.keep(handle, UnderWay { name, duration_ns: 0 });
    }

    fn keep(&mut self, handle: u64, compilation: UnderWay) {
        if self.0.len() >= MAX_UNDER_WAY {
            self.0.clear();
        }
        self.0.insert(handle, compilation);
    }

    pub fn advance(&mut self, handle: u64, classified: &mut ClassifiedCall) {
        let UnderWay { name, duration_ns } = self.0.remove(&handle).unwrap_or_default();
        let duration_ns = duration_ns.saturating_add(classified.duration_ns);
        if matches!(classified.kind, CallKind::Compile(_)) || classified.error().is_some() {
            (classified.kind, classified.duration_ns) = (CallKind::Compile(name), duration_ns);
        } else {
            self.keep(handle, UnderWay { name, duration_ns });
        }
    }

    pub fn end(&mut self, handle: u64) {
        self.0.remove(&handle);
    }
}
