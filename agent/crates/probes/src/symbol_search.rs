//! Finds a few names in a symbol table of any size, with little memory. A framework's `.symtab` and
//! its names can take a hundred MiB, so they are read in chunks and nothing of them is kept.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use memchr::memmem::Finder;
use object::LittleEndian;
use object::elf::{self, Sym64};
use object::read::elf::Sym as _;

type Symbol = Sym64<LittleEndian>;

/// A chunk holds a whole number of symbols.
const CHUNK_BYTES: u64 = 4096 * size_of::<Symbol>() as u64;
/// These two limits bound the time that a tenant's file can take.
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_PREFIX_MATCHES: usize = 1 << 20;
/// A name is in a real table once, or a few times as the end of longer ones.
const MAX_NAME_OFFSETS: usize = 4096;
const MAX_WILDCARD_BYTES: usize = 256;

/// Where a symbol table and its names are in the file.
pub struct SymbolSections {
    pub symbols: Range<u64>,
    pub names: Range<u64>,
}

impl SymbolSections {
    /// The wanted functions that it defines. Each wanted name has to start with `prefix`. One `*` in
    /// it stands for a part of a mangled name, such as the arguments' types.
    pub fn functions<'w>(
        &self,
        file: &mut (impl Read + Seek),
        prefix: &str,
        wanted: &HashSet<&'w str>,
    ) -> Result<HashMap<&'w str, Symbol>> {
        let is_small = |part: &Range<u64>| part.end.saturating_sub(part.start) <= MAX_TABLE_BYTES;
        ensure!(is_small(&self.symbols) && is_small(&self.names), "it has too many symbols");
        let names = self.name_offsets(file, prefix, wanted)?;
        let mut found = HashMap::new();
        if names.is_empty() {
            return Ok(found);
        }
        for_each_chunk(file, &self.symbols, 0, |_, chunk| {
            let count = chunk.len() / size_of::<Symbol>();
            let (symbols, _) = object::pod::slice_from_bytes::<Symbol>(chunk, count)
                .map_err(|()| anyhow!("its symbols cannot be read"))?;
            for symbol in symbols {
                if symbol.st_type() == elf::STT_FUNC
                    && !symbol.is_undefined(LittleEndian)
                    && let Some(name) = names.get(&symbol.st_name(LittleEndian).into())
                {
                    found.insert(*name, *symbol);
                }
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// A linker may let a name share the end of another, as `ncclSend` does with `pncclSend`. So a
    /// name can start anywhere, and not only after a terminator.
    fn name_offsets<'w>(
        &self,
        file: &mut (impl Read + Seek),
        prefix: &str,
        wanted: &HashSet<&'w str>,
    ) -> Result<HashMap<u64, &'w str>> {
        let patterns: Vec<_> =
            wanted.iter().filter_map(|name| Some((name, name.split_once('*')?))).collect();
        let longest = wanted.iter().map(|name| name.len() + 1).max().unwrap_or(0)
            + if patterns.is_empty() { 0 } else { MAX_WILDCARD_BYTES };
        // A dot marks a part or a clone of a function, such as its `.cold` paths.
        let pattern_for = |name: &str| {
            let mut fitting = patterns.iter().filter(|(_, (start, end))| {
                name.starts_with(start) && name.ends_with(end) && !name.contains('.')
            });
            fitting.next().map(|(pattern, _)| *pattern)
        };
        let (finder, mut offsets, mut matches) = (Finder::new(prefix), HashMap::new(), 0);
        for_each_chunk(file, &self.names, longest as u64, |chunk_offset, chunk| {
            for start in finder.find_iter(chunk) {
                let text = &chunk[start..chunk.len().min(start + longest)];
                let name =
                    CStr::from_bytes_until_nul(text).ok().and_then(|name| name.to_str().ok());
                if let Some(name) =
                    name.and_then(|name| wanted.get(name).or_else(|| pattern_for(name)))
                {
                    offsets.insert(chunk_offset + start as u64, *name);
                }
                matches += 1;
            }
            let is_plausible = matches <= MAX_PREFIX_MATCHES && offsets.len() <= MAX_NAME_OFFSETS;
            ensure!(is_plausible, "too many of its names have {prefix} in them");
            Ok(())
        })?;
        Ok(offsets)
    }
}

/// Calls `visit` with each chunk's offset in `part`, and its bytes and up to `overlap` more.
fn for_each_chunk(
    file: &mut (impl Read + Seek),
    part: &Range<u64>,
    overlap: u64,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut chunk = Vec::new();
    for start in part.clone().step_by(CHUNK_BYTES as usize) {
        chunk.resize((part.end - start).min(CHUNK_BYTES + overlap) as usize, 0);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut chunk)?;
        visit(start - part.start, &chunk)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    /// Searches a table that has these names, and last a function whose name is at `name_offset`.
    fn has_send(names: &[u8], name_offset: usize) -> Result<bool> {
        let mut function = [0; size_of::<Symbol>()];
        function[..4].copy_from_slice(&(name_offset as u32).to_le_bytes());
        // These say that it is a function, and that a section has it.
        (function[4], function[6]) = (2, 1);
        let file = [names, &[0; 2 * CHUNK_BYTES as usize], &function].concat();
        let table = SymbolSections {
            names: 0..names.len() as u64,
            symbols: names.len() as u64..file.len() as u64,
        };
        Ok(!table.functions(&mut Cursor::new(file), "nccl", &["ncclSend"].into())?.is_empty())
    }

    #[test]
    fn a_name_is_found_across_chunks_and_at_the_end_of_another() -> Result<()> {
        for start in CHUNK_BYTES as usize - 12..CHUNK_BYTES as usize + 2 {
            let names = [&vec![0; start][..], b"pncclSend\0ncclSendAll\0"].concat();
            assert!(has_send(&names, start + 1)?);
            assert!(!has_send(&names, start)? && !has_send(&names, start + 10)?);
        }
        Ok(())
    }

    #[test]
    fn a_table_that_is_made_to_be_slow_or_large_is_refused() {
        assert!(has_send(&b"nccl".repeat(2 * MAX_PREFIX_MATCHES), 0).is_err());
        assert!(has_send(&b"ncclSend\0".repeat(2 * MAX_NAME_OFFSETS), 0).is_err());
        let huge = SymbolSections { names: 0..u64::MAX, symbols: 0..0 };
        let refusal = huge.functions(&mut Cursor::new([]), "nccl", &["ncclSend"].into());
        assert!(refusal.is_err_and(|error| error.to_string().contains("too many")));
    }
}
