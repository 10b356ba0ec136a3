//! Compilations that are under way. A link compiles each input as it is added, so its time is
//! that of all its calls, and it counts once: when it completes, or when a step fails.

use rustc_hash::FxHashMap;

use crate::engine::charge::{Activity, Charge, Name};

/// Programs that are made and never compiled are not seen to go, so the table starts over.
const MAX_UNDER_WAY: usize = 256;

#[derive(Default)]
struct UnderWay {
    name: Option<Name>,
    duration_ns: u64,
}

#[derive(Default)]
pub struct Compilations(FxHashMap<u64, UnderWay>);

impl Compilations {
    pub fn begin(&mut self, handle: u64, name: Option<Name>) {
        self.keep(handle, UnderWay { name, duration_ns: 0 });
    }

    fn keep(&mut self, handle: u64, compilation: UnderWay) {
        if self.0.len() >= MAX_UNDER_WAY {
            self.0.clear();
        }
        self.0.insert(handle, compilation);
    }

    pub fn advance(&mut self, handle: u64, charge: &mut Charge) {
        let UnderWay { name, duration_ns } = self.0.remove(&handle).unwrap_or_default();
        let duration_ns = duration_ns.saturating_add(charge.duration_ns);
        if matches!(charge.activity, Activity::Compile(_)) || charge.error().is_some() {
            (charge.activity, charge.duration_ns) = (Activity::Compile(name), duration_ns);
        } else {
            self.keep(handle, UnderWay { name, duration_ns });
        }
    }

    pub fn end(&mut self, handle: u64) {
        self.0.remove(&handle);
    }
}
