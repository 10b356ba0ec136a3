//! Names the addresses of native frames. A large library has a million symbols, so each table is
//! passed over once for all of a process's frames, and no index is built.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};
use warpwatch_model::cuda::DRIVER;
use warpwatch_model::stack::NativeFrame;
use warpwatch_model::text;

use crate::address_space::AddressSpace;
use crate::driver::ClassifiedFrame;
use crate::elf::{ElfImage, SymbolTable};

/// A symbol that claims to be longer is not a function's.
const MAX_FUNCTION_BYTES: u64 = 16 << 20;

pub struct FrameNames<'a> {
    space: &'a dyn AddressSpace,
    functions: HashMap<u64, String>,
    /// The indexes of the regions that have libcuda's code.
    libcuda: Vec<usize>,
}

impl<'a> FrameNames<'a> {
    pub fn find<'b>(space: &'a dyn AddressSpace, addresses: impl Iterator<Item = &'b u64>) -> Self {
        let mut by_region: BTreeMap<usize, Vec<u64>> = BTreeMap::new();
        for address in addresses {
            if let Some((region, _)) = space.map().find(*address) {
                by_region.entry(region).or_default().push(*address);
            }
        }
        let mut names = Self { space, functions: HashMap::new(), libcuda: Vec::new() };
        for (region, addresses) in by_region {
            let image = space.image(region);
            let file_name = space.map().0[region].code_name.as_deref().map(str::as_bytes);
            let soname = image.and_then(|image| image.soname());
            if [file_name, soname].into_iter().flatten().any(|name| DRIVER.has_file_name(name)) {
                names.libcuda.push(region);
            }
            if let Some(image) = image {
                names.add_functions(&image, &addresses);
            }
        }
        names
    }

    pub fn frame(&self, address: u64) -> ClassifiedFrame {
        let region = self.space.map().find(address);
        let module = region.and_then(|(_, region)| region.code_name.as_deref()).unwrap_or_default();
        ClassifiedFrame {
            frame: NativeFrame {
                function: self.functions.get(&address).cloned(),
                module: module.to_owned(),
            },
            is_libcuda: region.is_some_and(|(index, _)| self.libcuda.contains(&index)),
        }
    }

    /// Only a symbol that covers an address names it. The nearest one would be wrong for most of a
    /// stripped library.
    fn add_functions(&mut self, image: &ElfImage, process_addresses: &[u64]) {
        let mut addresses: Vec<_> =
            process_addresses.iter().map(|one| image.in_file(*one)).collect();
        addresses.sort_unstable();
        addresses.dedup();
        let mut names: Vec<Option<&[u8]>> = vec![None; addresses.len()];
        for table in [SymbolTable::Dynamic, SymbolTable::Full] {
            // An exported name is the better known one.
            let unnamed: Vec<_> =
                (0..names.len()).filter(|index| names[*index].is_none()).collect();
            if unnamed.is_empty() {
                break;
            }
            for symbol in image.symbols(table).filter(|symbol| symbol.is_function()) {
                let covered = symbol.addresses();
                if covered.end - covered.start > MAX_FUNCTION_BYTES {
                    continue;
                }
                let first = unnamed.partition_point(|index| addresses[*index] < covered.start);
                for index in
                    unnamed[first..].iter().take_while(|index| addresses[**index] < covered.end)
                {
                    // Of several names for one function, such as `__poll` and `poll`, the shortest wins.
                    let name = symbol.name();
                    if !name.is_empty() && names[*index].is_none_or(|best| name.len() < best.len())
                    {
                        names[*index] = Some(name);
                    }
                }
            }
        }
        for (address, name) in addresses.into_iter().zip(names) {
            self.functions.extend(name.map(|name| (image.in_process(address), readable(name))));
        }
    }
}

/// Demangles a C++ name, without its parameters.
fn readable(symbol: &[u8]) -> String {
    let mut demangled = NameStart(String::new());
    if symbol.starts_with(b"_Z")
        && let Ok(parsed) = Symbol::new(symbol)
    {
        let options = DemangleOptions::new().no_params().no_return_type();
        let is_whole = parsed.structured_demangle(&mut demangled, &options).is_ok();
        if is_whole || demangled.is_full() {
            return text::label(demangled.0.as_bytes());
        }
    }
    text::label(symbol)
}

/// Stops the demangler once there is enough, since a short symbol can expand to gigabytes.
struct NameStart(String);

impl NameStart {
    fn is_full(&self) -> bool {
        self.0.len() >= text::MAX_LABEL_BYTES
    }
}

impl fmt::Write for NameStart {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        if self.is_full() {
            return Err(fmt::Error);
        }
        self.0.push_str(piece);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_demangled_without_its_parameters_and_is_bounded() {
        let execute = b"_ZN5torch8autograd6Engine11thread_mainERKSt10shared_ptrINS0_9GraphTaskEE";
        assert_eq!(readable(execute), "torch::autograd::Engine::thread_main");
        // As a mangled type, this would be `float`.
        assert_eq!(readable(b"f"), "f");
        assert_eq!(readable(b"_Zbroken\x1b"), r"_Zbroken\x1b");
        let long = readable(format!("_ZN{}Ev", "5outer".repeat(60)).as_bytes());
        assert!(long.starts_with("outer::outer") && long.len() == text::MAX_LABEL_BYTES, "{long}");
    }
}
