//! Finds the symbols, the code and the unwind tables in a mapped ELF file. An address here is the
//! file's own, unless its name says that it is the process's.

use std::ffi::CStr;
use std::ops::Range;

use object::LittleEndian;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{
    Dyn as _, FileHeader as _, ProgramHeader as _, SectionHeader as _, Sym as _,
};

use crate::mappings::MemoryRegion;

const LE: LittleEndian = LittleEndian;
/// A file could have many names that each run to the end of a large table.
const LONGEST_NAME: usize = 4096;

#[derive(Clone, Copy)]
pub struct ElfImage<'a> {
    data: &'a [u8],
    segments: &'a [ProgramHeader64<LittleEndian>],
    sections: &'a [SectionHeader64<LittleEndian>],
    /// What the loader has added to each of the file's addresses.
    bias: u64,
    /// The address of `_start`, in a program.
    pub entry: u64,
}

#[derive(Clone, Copy)]
pub enum SymbolTable {
    /// The symbols that the file exports, which even a stripped one has.
    Dynamic,
    Full,
}

pub struct ElfSymbol<'a> {
    entry: &'a Sym64<LittleEndian>,
    names: &'a [u8],
}

impl<'a> ElfSymbol<'a> {
    pub fn addresses(&self) -> Range<u64> {
        let start = self.entry.st_value(LE);
        start..start.saturating_add(self.entry.st_size(LE))
    }

    pub fn is_function(&self) -> bool {
        self.entry.st_type() == elf::STT_FUNC
    }

    pub fn name(&self) -> &'a [u8] {
        name_at(self.names, self.entry.st_name(LE) as usize)
    }
}

impl<'a> ElfImage<'a> {
    /// `region` is where the process has some of the file's code.
    pub fn parse(data: &'a [u8], region: &MemoryRegion) -> Option<Self> {
        let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
        let segments = header.program_headers(header.endian().ok()?, data).ok()?;
        let length = region.addresses.end.checked_sub(region.addresses.start)?;
        let mapped = region.file_offset..region.file_offset.checked_add(length)?;
        let code = segments.iter().find(|segment| {
            let start = segment.p_offset(LE);
            segment.p_type(LE) == elf::PT_LOAD
                && segment.p_flags(LE).contains(elf::PF_X)
                && start < mapped.end
                && mapped.start < start.saturating_add(segment.p_filesz(LE))
        })?;
        let start_of_file = region.addresses.start.wrapping_sub(mapped.start);
        let bias = start_of_file.wrapping_add(code.p_offset(LE)).wrapping_sub(code.p_vaddr(LE));
        let sections = header.section_headers(LE, data).unwrap_or_default();
        Some(Self { data, segments, sections, bias, entry: header.e_entry(LE) })
    }

    pub fn in_file(&self, process_address: u64) -> u64 {
        process_address.wrapping_sub(self.bias)
    }

    pub fn in_process(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }

    /// The file's bytes from this address to the end of its segment. Unlike the process's own copy
    /// of the code, they have no uprobes in them.
    pub fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        let mut loaded = self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        loaded.find_map(|segment| {
            let inside = usize::try_from(address.checked_sub(segment.p_vaddr(LE))?).ok()?;
            segment.data(LE, self.data).ok()?.get(inside..).filter(|rest| !rest.is_empty())
        })
    }

    /// The address and the bytes of `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<(u64, &'a [u8])> {
        let index = self.segments.iter().find(|one| one.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
        Some((index.p_vaddr(LE), index.data(LE, self.data).ok()?))
    }

    /// The symbols that the file defines.
    pub fn symbols(&self, table: SymbolTable) -> impl Iterator<Item = ElfSymbol<'a>> + use<'a> {
        let kind = match table {
            SymbolTable::Dynamic => elf::SHT_DYNSYM,
            SymbolTable::Full => elf::SHT_SYMTAB,
        };
        let (entries, names) = self.table::<Sym64<LittleEndian>>(kind).unwrap_or_default();
        let defined = entries.iter().filter(|entry| !entry.is_undefined(LE));
        defined.map(move |entry| ElfSymbol { entry, names })
    }

    pub fn soname(&self) -> Option<&'a [u8]> {
        let (entries, names) = self.table::<elf::Dyn64<LittleEndian>>(elf::SHT_DYNAMIC)?;
        let entry = entries.iter().find(|entry| entry.d_tag(LE) == elf::DT_SONAME)?;
        Some(name_at(names, usize::try_from(entry.d_val(LE)).ok()?))
    }

    /// The entries of the first section of this kind, and the names that they refer to.
    fn table<T: object::Pod>(&self, kind: elf::SectionType) -> Option<(&'a [T], &'a [u8])> {
        let section = self.sections.iter().find(|section| section.sh_type(LE) == kind)?;
        let names = self.sections.get(section.sh_link(LE) as usize)?;
        Some((section.data_as_array(LE, self.data).ok()?, names.data(LE, self.data).ok()?))
    }
}

/// A name that is too long is cut.
fn name_at(names: &[u8], offset: usize) -> &[u8] {
    let rest = names.get(offset..).unwrap_or_default();
    let rest = &rest[..rest.len().min(LONGEST_NAME)];
    CStr::from_bytes_until_nul(rest).map_or(rest, CStr::to_bytes)
}
