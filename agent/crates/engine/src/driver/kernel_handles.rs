//! The names of kernel handles.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::interner::KernelNames;
use super::tables::TableAccess;
use crate::work;

/// The bytes of names in each table that has been added up, by the table's address. With this, a
/// table that forks have shared is walked once.
pub type NameBytesByTable = FxHashMap<usize, usize>;

/// A process chooses its handles, so these maps keep the standard hash, which has a secret key.
#[derive(Clone, Default)]
struct HandleTable {
    /// This maps the handle of a function or a kernel to its names, and to the module or library
    /// whose unloading ends it.
    handles: HashMap<u64, (Arc<KernelNames>, u64)>,
    /// This maps a module or a library to the handles that go when it is unloaded.
    members: HashMap<u64, Vec<u64>>,
    /// The entries in all of `members`, some of which may have been defined anew since.
    member_count: usize,
    /// This maps a module to the library that it is part of.
    libraries: HashMap<u64, u64>,
}

/// One process's table. Forked children share it until one of them changes it.
#[derive(Clone, Default)]
pub struct KernelHandles(Arc<HandleTable>);

impl KernelHandles {
    #[inline]
    pub fn get(&self, handle: u64) -> Option<&KernelNames> {
        self.0.handles.get(&handle).map(|(kernel, _)| &**kernel)
    }

    pub fn entries(&self) -> usize {
        self.0.member_count + self.0.libraries.len()
    }

    /// A table that several processes share counts against the limit only once.
    pub fn share_of_entries(&self) -> usize {
        self.entries().div_ceil(Arc::strong_count(&self.0))
    }

    pub fn share_of_name_bytes(&self, known: &mut NameBytesByTable) -> usize {
        let bytes = known.entry(Arc::as_ptr(&self.0).addr()).or_insert_with(|| {
            work::note_steps(self.0.handles.len());
            self.0.handles.values().map(|(names, _)| names.share_of_bytes()).sum()
        });
        bytes.div_ceil(Arc::strong_count(&self.0))
    }

    /// If a copy of a shared table is refused, this process starts an empty one.
    fn table(&mut self, tables: &mut TableAccess) -> &mut HandleTable {
        if Arc::strong_count(&self.0) > 1 {
            if tables.try_reserve_copy(self.entries()) {
                work::note_steps(self.entries());
            } else {
                *self = Self::default();
            }
        }
        Arc::make_mut(&mut self.0)
    }

    /// Gives a handle its name. With no name, the handle only loses the one that it had.
    pub fn define(
        &mut self,
        handle: u64,
        module: u64,
        name: Option<Arc<KernelNames>>,
        tables: &mut TableAccess,
    ) {
        let owner = self.0.libraries.get(&module).copied().unwrap_or(module);
        let entry = name.map(|name| (name, owner)).filter(|_| handle != 0);
        // Some programs look a kernel up before every launch.
        if self.0.handles.get(&handle) == entry.as_ref() {
            return;
        }
        let entry = entry.filter(|_| tables.try_reserve(self.entries()));
        let table = self.table(tables);
        table.handles.remove(&handle);
        if let Some(entry) = entry {
            table.handles.insert(handle, entry);
            table.members.entry(owner).or_default().push(handle);
            table.member_count += 1;
        }
    }

    /// Gives a function the name of the kernel that it was got from.
    pub fn alias(&mut self, function: u64, kernel: u64, tables: &mut TableAccess) {
        let (name, owner) = self.0.handles.get(&kernel).cloned().unzip();
        self.define(function, owner.unwrap_or(0), name, tables);
    }

    pub fn alias_module(&mut self, module: u64, library: u64, tables: &mut TableAccess) {
        if self.0.libraries.get(&module) != Some(&library) && tables.try_reserve(self.entries()) {
            let table = self.table(tables);
            table.libraries.insert(module, library);
            table.members.entry(library).or_default().push(module);
            table.member_count += 1;
        }
    }

    /// Forgets the handles of a module or a library, since the driver may give them to other kernels.
    pub fn unload(&mut self, owner: u64, tables: &mut TableAccess) {
        if !self.0.members.contains_key(&owner) {
            return;
        }
        let table = self.table(tables);
        for member in table.members.remove(&owner).unwrap_or_default() {
            table.member_count -= 1;
            if table.handles.get(&member).is_some_and(|(_, now)| *now == owner) {
                table.handles.remove(&member);
            }
            if table.libraries.get(&member) == Some(&owner) {
                table.libraries.remove(&member);
            }
        }
        // The limits count entries, so room that is no longer used has to be given back.
        table.handles.shrink_to(4 * table.handles.len());
        table.members.shrink_to(4 * table.members.len());
        table.libraries.shrink_to(4 * table.libraries.len());
    }
}
