//! Compilations that are under way. A link compiles each input as it is added, so its time is
//! that of all its calls, and it counts once: when it completes, or when a step fails.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warpwatch_model::snapshot::InternedName;

use crate::classified_call::{CallKind, ClassifiedCall};

/// A program that is made and never compiled is not seen to go, so a full table is emptied.
const MAX_UNDER_WAY: usize = 256;

#[derive(Default)]
struct Compilation {
    name: Option<InternedName>,
    duration_ns: u64,
}

/// The key is the handle of the program or the link.
#[derive(Default)]
pub struct Compilations(FxHashMap<u64, Compilation>);

impl Compilations {
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.values().filter_map(|compilation| Some(&compilation.name.as_ref()?.text))
    }

    pub fn begin(&mut self, handle: u64, name: Option<InternedName>) {
        self.keep(handle, Compilation { name, duration_ns: 0 });
    }

    fn keep(&mut self, handle: u64, compilation: Compilation) {
        if self.0.len() >= MAX_UNDER_WAY {
            self.0.clear();
        }
        self.0.insert(handle, compilation);
    }

    /// Adds a call to its compilation. The call that completes or fails it gets the time of them all.
    pub fn advance(&mut self, handle: u64, classified: &mut ClassifiedCall) {
        let Compilation { name, duration_ns } = self.0.remove(&handle).unwrap_or_default();
        let duration_ns = duration_ns.saturating_add(classified.duration_ns);
        if matches!(classified.kind, CallKind::Compile(_)) || classified.error().is_some() {
            classified.kind = CallKind::Compile(name);
            classified.duration_ns = duration_ns;
        } else {
            self.keep(handle, Compilation { name, duration_ns });
        }
    }

    pub fn end(&mut self, handle: u64) {
        self.0.remove(&handle);
    }
}
