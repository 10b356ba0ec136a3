//! Finds the interpreter in a process, and its version. It may be the program or a library.

use std::collections::HashMap;

use super::layout::{KNOWN_MINORS, PythonLayout, PythonVersion, TABLE_BYTES};
use crate::address_space::AddressSpace;
use crate::elf::{ElfImage, SymbolTable};

const RUNTIME: &str = "_PyRuntime";
/// The version as a number, which is exported from 3.11.
const VERSION: &str = "Py_Version";
/// Every CPython has this function.
const ANY_VERSION: &str = "Py_GetVersion";
/// Older versions are told by a function that came with them, since a file can have any name.
const FIRST_EXPORTED_IN: [(&str, u8); 3] =
    [("PyIter_Send", 10), ("PyFrame_GetCode", 9), ("PyConfig_InitPythonConfig", 8)];
/// The layout still changes before the first release candidate, whose level this is.
const FIRST_STABLE_LEVEL: u8 = 0xc0;
const MAX_CANDIDATES: usize = 8;

pub struct Interpreter {
    pub version: PythonVersion,
    pub layout: PythonLayout,
    /// The address of `_PyRuntime`.
    pub runtime: u64,
}

/// Returns `None` for a process without Python. An error says why its Python cannot be read.
pub fn find(space: &dyn AddressSpace, program_address: u64) -> Result<Option<Interpreter>, String> {
    let regions = space.map().0.iter().enumerate();
    let candidates = regions.filter_map(|(index, region)| {
        let name = region.code_name.as_deref()?;
        let is_named_python = name.starts_with("libpython") || name.starts_with("python");
        let is_candidate = is_named_python || region.addresses.contains(&program_address);
        is_candidate.then_some((index, name, is_named_python))
    });
    let mut outcome = Ok(None);
    for (index, name, is_named_python) in candidates.take(MAX_CANDIDATES) {
        let found = match space.image(index) {
            Some(image) => in_image(space, &image),
            None if is_named_python => Err(format!("{name} cannot be read")),
            None => continue,
        };
        match found {
            Ok(None) => {}
            // An extension can bring in a libpython that never runs, beside the program's own.
            Ok(Some(found)) if !found.has_started(space) => {}
            Ok(found) => return Ok(found),
            Err(why) => outcome = outcome.and(Err(why)),
        }
    }
    outcome
}

impl Interpreter {
    fn has_started(&self, space: &dyn AddressSpace) -> bool {
        space.word(self.runtime.wrapping_add(self.layout.runtime_interpreters)) != Some(0)
    }
}

fn in_image(space: &dyn AddressSpace, image: &ElfImage) -> Result<Option<Interpreter>, String> {
    let mut symbols = python_symbols(image, SymbolTable::Dynamic);
    if !symbols.contains_key(RUNTIME) {
        // A program that embeds the interpreter need not export it.
        symbols.extend(python_symbols(image, SymbolTable::Full));
    }
    if !symbols.contains_key(ANY_VERSION) && !symbols.contains_key(RUNTIME) {
        return Ok(None);
    }
    let (oldest, newest) = KNOWN_MINORS.into_inner();
    let unknown = |version: &str| {
        format!(
            "it runs {version}, and only the releases of 3.{oldest} to 3.{newest} are supported"
        )
    };
    let damaged = || "the interpreter's data is damaged".to_owned();
    let minor = match symbols.get(VERSION) {
        Some(address) => match space.int(*address).ok_or_else(damaged)?.to_be_bytes() {
            [3, minor, _, level] if level >= FIRST_STABLE_LEVEL => minor,
            [3, minor, ..] => return Err(unknown(&format!("a preview of Python 3.{minor}"))),
            [major, minor, ..] => return Err(unknown(&format!("Python {major}.{minor}"))),
        },
        None => match FIRST_EXPORTED_IN.iter().find(|(name, _)| symbols.contains_key(name)) {
            Some((_, minor)) => *minor,
            None => return Err(unknown("a Python before 3.8")),
        },
    };
    if !KNOWN_MINORS.contains(&minor) {
        return Err(unknown(&format!("Python 3.{minor}")));
    }
    let runtime = *symbols.get(RUNTIME).ok_or("its interpreter has no symbol for its state")?;
    let table = space.bytes(runtime, TABLE_BYTES).unwrap_or_default();
    let (layout, version) = PythonLayout::of(minor, &table).ok_or_else(damaged)?;
    Ok(Some(Interpreter { version, layout, runtime }))
}

/// The addresses in the process of those symbols above that the file has.
fn python_symbols(image: &ElfImage, table: SymbolTable) -> HashMap<&'static str, u64> {
    let markers = FIRST_EXPORTED_IN.map(|(name, _)| name);
    let wanted = [&[RUNTIME, VERSION, ANY_VERSION][..], &markers].concat();
    let found = image.symbols(table).filter_map(|symbol| {
        let name = symbol.name();
        let name = wanted.iter().find(|wanted| wanted.as_bytes() == name)?;
        Some((*name, image.in_process(symbol.addresses().start)))
    });
    found.collect()
}
