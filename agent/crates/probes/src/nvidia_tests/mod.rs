//! Checks the tables of traced calls against NVIDIA's own files.

mod headers;
mod libraries;

use std::collections::BTreeSet;

use object::{Object as _, ObjectSymbol as _};
use sim::Outside;

fn exports(library: Outside) -> BTreeSet<String> {
    let bytes = std::fs::read(library.path()).unwrap();
    let file = object::File::parse(bytes.as_slice()).unwrap();
    let defined = file.dynamic_symbols().filter(|symbol| symbol.is_definition());
    defined.map(|symbol| symbol.name().unwrap().to_owned()).collect()
}
