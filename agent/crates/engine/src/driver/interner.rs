//! Holds each name of a kernel or a program once, however many processes use it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use warpwatch_model::losses::{Loss, Losses};
use warpwatch_model::snapshot::InternedName;
use warpwatch_model::{cuda, text};

const MAX_NAMES: usize = 65_536;

/// Once full names take this much memory, profiles too have only a new kernel's short name.
const MAX_FULL_NAME_BYTES: usize = 16 << 20;

#[derive(PartialEq, Eq, Hash)]
pub struct KernelNames {
    pub short: InternedName,
    /// This is the name as the process gave it, which is usually mangled.
    pub full: Option<Box<str>>,
}

impl KernelNames {
    fn bytes(&self) -> usize {
        self.full.as_ref().map_or(0, |full| full.len() + size_of::<Self>())
    }
}

#[derive(Default)]
pub struct NameInterner {
    /// Each short name, with its id.
    short: HashMap<Arc<str>, u64>,
    last_id: u64,
    kernels: HashSet<Arc<KernelNames>>,
    full_bytes: usize,
}

impl NameInterner {
    pub fn kernel(&mut self, mangled: &[u8], losses: &mut Losses) -> Option<Arc<KernelNames>> {
        let short = self.intern(&cuda::short_kernel_name(mangled), losses)?;
        let mut kernel = KernelNames { short, full: Some(text::long_name(mangled).into()) };
        if self.full_bytes >= MAX_FULL_NAME_BYTES && !self.kernels.contains(&kernel) {
            kernel.full = None;
        }
        if let Some(known) = self.kernels.get(&kernel) {
            return Some(known.clone());
        }
        self.full_bytes += kernel.bytes();
        let kernel = Arc::new(kernel);
        self.kernels.insert(kernel.clone());
        Some(kernel)
    }

    pub fn program(&mut self, name: &[u8], losses: &mut Losses) -> Option<InternedName> {
        self.intern(&text::label(name), losses)
    }

    fn intern(&mut self, name: &str, losses: &mut Losses) -> Option<InternedName> {
        if !name.is_empty() && !self.short.contains_key(name) {
            if self.short.len() < MAX_NAMES {
                self.last_id += 1;
                self.short.insert(name.into(), self.last_id);
            } else {
                losses.add(Loss::DriverTableFull, 1);
            }
        }
        self.short
            .get_key_value(name)
            .map(|(text, id)| InternedName { id: *id, text: text.clone() })
    }

    pub fn drop_unused(&mut self) {
        self.kernels.retain(|kernel| Arc::strong_count(kernel) > 1);
        self.full_bytes = self.kernels.iter().map(|kernel| kernel.bytes()).sum();
        self.short.retain(|name, _| Arc::strong_count(name) > 1);
    }
}
