//! Holds each name of a kernel or a program once, however many processes use it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use warpwatch_model::snapshot::InternedName;
use warpwatch_model::{cuda, text};

/// Once names take this much memory, a process with many kernels gets only the short name of a new
/// one, in profiles too.
const MAX_BYTES_WITH_FULL_NAMES: usize = 16 << 20;
const MANY_KERNELS: usize = 2048;
/// This is about what a name's allocations and its place in a table take besides its text.
const OVERHEAD_BYTES: usize = 128;

#[derive(PartialEq, Eq, Hash)]
pub struct KernelNames {
    pub short: InternedName,
    /// This is the name as the process gave it, which is usually mangled.
    pub full: Option<Box<str>>,
}

impl KernelNames {
    fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.full.as_ref().map_or(0, |full| full.len())
    }

    /// The part of these names' memory that is due to one of their holders.
    pub fn share_of_bytes(self: &Arc<Self>) -> usize {
        (self.bytes() + share_of_short_name(&self.short.text)).div_ceil(holders(self))
    }
}

/// The part of a short name's memory that is due to one of its holders.
pub fn share_of_short_name(name: &Arc<str>) -> usize {
    (OVERHEAD_BYTES + name.len()).div_ceil(holders(name))
}

/// One reference is the interner's own.
fn holders<T: ?Sized>(name: &Arc<T>) -> usize {
    (Arc::strong_count(name) - 1).max(1)
}

#[derive(Default)]
pub struct NameInterner {
    /// Each short name, with its id.
    short: HashMap<Arc<str>, u64>,
    last_id: u64,
    kernels: HashSet<Arc<KernelNames>>,
    bytes: usize,
}

impl NameInterner {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `own_kernels` is how many the process has already. An empty name gives `None`.
    pub fn kernel(&mut self, mangled: &[u8], own_kernels: usize) -> Option<Arc<KernelNames>> {
        let short = self.intern(&cuda::short_kernel_name(mangled))?;
        let mut kernel = KernelNames { short, full: Some(text::long_name(mangled).into()) };
        if self.bytes >= MAX_BYTES_WITH_FULL_NAMES
            && own_kernels >= MANY_KERNELS
            && !self.kernels.contains(&kernel)
        {
            kernel.full = None;
        }
        if let Some(known) = self.kernels.get(&kernel) {
            return Some(known.clone());
        }
        self.bytes += kernel.bytes();
        let kernel = Arc::new(kernel);
        self.kernels.insert(kernel.clone());
        Some(kernel)
    }

    pub fn program(&mut self, name: &[u8]) -> Option<InternedName> {
        self.intern(&text::label(name))
    }

    fn intern(&mut self, name: &str) -> Option<InternedName> {
        if !name.is_empty() && !self.short.contains_key(name) {
            self.last_id += 1;
            self.short.insert(name.into(), self.last_id);
            self.bytes += OVERHEAD_BYTES + name.len();
        }
        self.short
            .get_key_value(name)
            .map(|(text, id)| InternedName { id: *id, text: text.clone() })
    }

    pub fn drop_unused(&mut self) {
        self.kernels.retain(|kernel| Arc::strong_count(kernel) > 1);
        self.short.retain(|name, _| Arc::strong_count(name) > 1);
        self.bytes = self.kernels.iter().map(|kernel| kernel.bytes()).sum::<usize>()
            + self.short.keys().map(|name| OVERHEAD_BYTES + name.len()).sum::<usize>();
    }
}
