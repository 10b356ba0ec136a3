//! The names of kernel handles.

use std::collections::HashSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Commons;
use crate::engine::charge::Name;
use crate::engine::losses::{Loss, Losses};
use crate::{cuda, text};

const MAX_NAMES: usize = 65_536;
/// Beyond this, profiles too have only a kernel's short name.
const MAX_FULL_NAME_BYTES: usize = 16 << 20;

#[derive(PartialEq, Eq, Hash)]
pub struct Kernel {
    pub short: Name,
    /// As the process gave it, and so usually mangled.
    pub full: Option<Box<str>>,
}

impl Kernel {
    fn bytes(&self) -> usize {
        self.full.as_ref().map_or(0, |full| full.len() + size_of::<Self>())
    }
}

/// Holds each name once, however many processes use it.
#[derive(Default)]
pub struct NameTable {
    short: HashSet<Name>,
    kernels: HashSet<Arc<Kernel>>,
    full_bytes: usize,
}

impl NameTable {
    pub fn kernel(&mut self, mangled: &[u8], losses: &mut Losses) -> Option<Arc<Kernel>> {
        let short = self.intern(&cuda::short_kernel_name(mangled), losses)?;
        let mut kernel = Kernel { short, full: Some(text::long_name(mangled).into()) };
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

    pub fn program(&mut self, name: &[u8], losses: &mut Losses) -> Option<Name> {
        self.intern(&text::label(name), losses)
    }

    fn intern(&mut self, name: &str, losses: &mut Losses) -> Option<Name> {
        if !name.is_empty() && !self.short.contains(name) {
            if self.short.len() < MAX_NAMES {
                self.short.insert(name.into());
            } else {
                losses.add(Loss::DriverTableFull, 1);
            }
        }
        self.short.get(name).cloned()
    }

    pub fn drop_unused(&mut self) {
        self.kernels.retain(|kernel| Arc::strong_count(kernel) > 1);
        self.full_bytes = self.kernels.iter().map(|kernel| kernel.bytes()).sum();
        self.short.retain(|name| Arc::strong_count(name) > 1);
    }
}

#[derive(Clone, Default)]
struct Table {
    /// A function or kernel, with the module or library whose unloading ends it.
    handles: FxHashMap<u64, (Arc<Kernel>, u64)>,
    members: FxHashMap<u64, Vec<u64>>,
    /// The entries in all of `members`, some of which may have been defined anew since.
    member_count: usize,
    /// From a module to the library that it is part of.
    libraries: FxHashMap<u64, u64>,
}

/// Shared with forked children until one of them changes it.
#[derive(Clone, Default)]
pub struct Kernels(Arc<Table>);

impl Kernels {
    #[inline]
    pub fn get(&self, handle: u64) -> Option<&Kernel> {
        self.0.handles.get(&handle).map(|(kernel, _)| &**kernel)
    }

    fn entries(&self) -> usize {
        self.0.member_count + self.0.libraries.len()
    }

    pub fn share_of_entries(&self) -> usize {
        self.entries().div_ceil(Arc::strong_count(&self.0))
    }

    /// If there is no room for a copy of a shared table, this process starts an empty one.
    fn table(&mut self, commons: &mut Commons) -> &mut Table {
        if Arc::strong_count(&self.0) > 1 && !commons.claim(self.entries(), 0) {
            *self = Self::default();
        }
        Arc::make_mut(&mut self.0)
    }

    /// Without a name, the handle only loses the one that it had.
    pub fn define(
        &mut self,
        handle: u64,
        module: u64,
        name: Option<Arc<Kernel>>,
        commons: &mut Commons,
    ) {
        let owner = self.0.libraries.get(&module).copied().unwrap_or(module);
        let entry = name.map(|name| (name, owner)).filter(|_| handle != 0);
        // Some programs look a kernel up before every launch.
        if self.0.handles.get(&handle) == entry.as_ref() {
            return;
        }
        let entry = entry.filter(|_| commons.claim(1, self.entries()));
        let table = self.table(commons);
        table.handles.remove(&handle);
        if let Some(entry) = entry {
            table.handles.insert(handle, entry);
            table.members.entry(owner).or_default().push(handle);
            table.member_count += 1;
        }
    }

    pub fn alias(&mut self, function: u64, kernel: u64, commons: &mut Commons) {
        let (name, owner) = self.0.handles.get(&kernel).cloned().unzip();
        self.define(function, owner.unwrap_or(0), name, commons);
    }

    pub fn alias_module(&mut self, module: u64, library: u64, commons: &mut Commons) {
        if self.0.libraries.get(&module) != Some(&library) && commons.claim(1, self.entries()) {
            let table = self.table(commons);
            table.libraries.insert(module, library);
            table.members.entry(library).or_default().push(module);
            table.member_count += 1;
        }
    }

    /// The driver may give the handles out again for other kernels.
    pub fn unload(&mut self, owner: u64, commons: &mut Commons) {
        if !self.0.members.contains_key(&owner) {
            return;
        }
        let table = self.table(commons);
        for member in table.members.remove(&owner).unwrap_or_default() {
            table.member_count -= 1;
            if table.handles.get(&member).is_some_and(|(_, now)| *now == owner) {
                table.handles.remove(&member);
            }
            if table.libraries.get(&member) == Some(&owner) {
                table.libraries.remove(&member);
            }
        }
    }
}
