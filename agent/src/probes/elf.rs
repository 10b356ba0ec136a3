//! Finds where in a library to attach. The file may be a tenant's, so it is read in bounded
//! pieces, and never mapped, loaded or run.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader as _, ProgramHeader as _, Sym as _};
use object::{LittleEndian, ReadCache, ReadRef};

use super::links::AttachPoint;
use crate::cuda::Api;

/// libcuda's headers, symbols and names come to less than 100 KiB.
const READ_BUDGET: u64 = 4 << 20;

/// Most drivers begin each export with `cmpl $0x321cba00, disp32(%rip)` and a conditional jump.
/// The kernel has to single-step a compare but can emulate a jump, which makes a probe on the
/// jump about four times cheaper. The compare changes only flags, so the arguments are untouched.
fn cheap_offset(code: &[u8]) -> u64 {
    match code {
        [0x81, 0x3d, _, _, _, _, 0x00, 0xba, 0x1c, 0x32, 0x70..=0x7f, ..]
        | [0x81, 0x3d, _, _, _, _, 0x00, 0xba, 0x1c, 0x32, 0x0f, 0x80..=0x8f, ..] => 10,
        _ => 0,
    }
}

/// One point for each traced function, even if several names lead to it.
pub fn attach_points(file: &File) -> Result<Vec<AttachPoint>> {
    let cache = ReadCache::new(file);
    let points = find(Budgeted { data: &cache, left: &Cell::new(READ_BUDGET) })?;
    ensure!(!points.is_empty(), "it exports none of the CUDA driver's calls");
    Ok(points)
}

fn find<'a>(data: impl ReadRef<'a>) -> Result<Vec<AttachPoint>> {
    const LE: LittleEndian = LittleEndian;
    let header =
        FileHeader64::<LittleEndian>::parse(data).context("it is not a 64-bit ELF file")?;
    let is_x86 = cfg!(target_arch = "x86_64");
    let machine = if is_x86 { elf::EM_X86_64 } else { elf::EM_AARCH64 };
    ensure!(
        header.endian().is_ok() && header.e_machine(LE) == machine,
        "it is for another architecture"
    );

    let sections = header.sections(LE, data)?;
    let symbols = sections.symbols(LE, data, elf::SHT_DYNSYM)?;
    let names = sections.section(symbols.string_section()).context("it has no dynamic symbols")?;
    let names = object::read::elf::SectionHeader::data(names, LE, data)?;
    let names: object::StringTable = object::StringTable::new(names);
    let segments = header.program_headers(LE, data)?;
    let file_offset = |address: u64| {
        let code = segments.iter().filter(|segment| {
            segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_X)
        });
        code.into_iter().find_map(|segment| {
            let inside = address
                .checked_sub(segment.p_vaddr(LE))
                .filter(|inside| *inside < segment.p_filesz(LE))?;
            inside.checked_add(segment.p_offset(LE))
        })
    };

    let mut addresses: HashMap<Vec<u8>, Option<u64>> =
        Api::exports().map(|(name, _)| (name.into_bytes(), None)).collect();
    for symbol in symbols
        .iter()
        .filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE))
    {
        if let Some(slot) = symbol.name(LE, names).ok().and_then(|name| addresses.get_mut(name)) {
            *slot = Some(symbol.st_value(LE));
        }
    }
    let mut points = BTreeMap::new();
    for (name, cookie) in Api::exports() {
        let Some(start) = addresses[name.as_bytes()].and_then(file_offset) else { continue };
        let Ok(code) = data.read_bytes_at(start, 12) else { continue };
        let file_offset = start + if is_x86 { cheap_offset(code) } else { 0 };
        points.entry(file_offset).or_insert(AttachPoint { file_offset, cookie });
    }
    Ok(points.into_values().collect())
}

/// Refuses reads beyond a total size, whatever sizes the file claims.
#[derive(Clone, Copy)]
struct Budgeted<'a, R> {
    data: R,
    left: &'a Cell<u64>,
}

impl<'a, R: ReadRef<'a>> ReadRef<'a> for Budgeted<'_, R> {
    fn len(self) -> Result<u64, ()> {
        self.data.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.left.set(self.left.get().checked_sub(size).ok_or(())?);
        self.data.read_bytes_at(offset, size)
    }

    /// Names are read from a table that is in memory already.
    fn read_bytes_at_until(self, _: Range<u64>, _: u8) -> Result<&'a [u8], ()> {
        Err(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt as _;

    use proptest::prelude::*;

    use super::*;

    fn first_bytes(library: &std::path::Path) -> Vec<u8> {
        let file = File::open(library).unwrap();
        let points = attach_points(&file).unwrap();
        assert_eq!(points.len(), Api::exports().count());
        let byte_at = |point: &AttachPoint| {
            let mut byte = [0];
            file.read_exact_at(&mut byte, point.file_offset).unwrap();
            byte[0]
        };
        points.iter().map(byte_at).collect()
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn every_probe_lands_on_an_instruction_that_the_kernel_emulates() {
        let is_jump = |byte: &u8| matches!(byte, 0x74 | 0x0f);
        assert!(first_bytes(&sim::libcuda()).iter().all(is_jump));
        assert!(first_bytes(&sim::libcuda_with_push_prologue()).iter().all(|byte| *byte == 0x55));
    }

    #[test]
    fn only_the_exact_prologue_is_skipped() {
        let mut code = [0x81, 0x3d, 1, 2, 3, 4, 0x00, 0xba, 0x1c, 0x32, 0x74, 0x44];
        assert_eq!(cheap_offset(&code), 10);
        code[10] = 0x55;
        assert_eq!(cheap_offset(&code), 0);
    }

    #[test]
    fn another_library_is_refused_with_the_reason() {
        let error = attach_points(&File::open(sim::nvml()).unwrap()).unwrap_err();
        assert!(error.to_string().contains("exports none"), "{error}");
    }

    proptest! {
        #[test]
        fn a_damaged_file_gives_no_point_outside_it(damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..200)) {
            let mut bytes = std::fs::read(sim::libcuda()).unwrap();
            for (index, byte) in damage {
                *index.get_mut(&mut bytes) = byte;
            }
            let points = find(bytes.as_slice()).unwrap_or_default();
            prop_assert!(points.iter().all(|point| point.file_offset < bytes.len() as u64));
        }
    }
}
