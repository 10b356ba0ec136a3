//! Parses a crate's source into its modules, following `mod` declarations as rustc does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use syn::{Attribute, Expr, ExprLit, Item, ItemMod, Lit};

/// A module's names from the crate's root down. It is empty for the root.
pub type ModulePath = Vec<String>;
pub type Modules = BTreeMap<ModulePath, Module>;

pub struct Module {
    /// An inline module has the same file as its parent.
    pub file: PathBuf,
    /// Its items, without its child modules.
    pub items: Vec<Item>,
}

/// Returns every module that is not `#[cfg(test)]`. `root_file` is relative to `workspace`.
pub fn read(workspace: &Path, root_file: &Path) -> Result<Modules> {
    let mut reader = Reader { workspace, modules: Modules::new() };
    let items = parse(workspace, root_file)?.items;
    reader.add(Vec::new(), root_file, &root_file.with_file_name(""), items)?;
    Ok(reader.modules)
}

pub fn parse(workspace: &Path, file: &Path) -> Result<syn::File> {
    let text = std::fs::read_to_string(workspace.join(file))
        .with_context(|| format!("cannot read {}", file.display()))?;
    syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))
}

/// Whether one of the attributes is `#[cfg(test)]`.
pub fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
    })
}

struct Reader<'a> {
    workspace: &'a Path,
    modules: Modules,
}

impl Reader<'_> {
    /// Adds a module and its descendants. The files of its children are in `folder`.
    fn add(
        &mut self,
        path: ModulePath,
        file: &Path,
        folder: &Path,
        items: Vec<Item>,
    ) -> Result<()> {
        let mut own_items = Vec::new();
        for item in items {
            match item {
                Item::Mod(child) if is_test_only(&child.attrs) => {}
                Item::Mod(child) => self.add_child(&path, file, folder, child)?,
                item => own_items.push(item),
            }
        }
        self.modules.insert(path, Module { file: file.to_owned(), items: own_items });
        Ok(())
    }

    fn add_child(
        &mut self,
        parent: &[String],
        parent_file: &Path,
        parent_folder: &Path,
        child: ItemMod,
    ) -> Result<()> {
        let name = child.ident.to_string();
        let mut folder = parent_folder.join(&name);
        let path = [parent, &[name]].concat();
        if let Some((_, items)) = child.content {
            return self.add(path, parent_file, &folder, items);
        }
        let mut file = folder.with_extension("rs");
        if let Some(explicit) = path_attribute(&child.attrs) {
            file = parent_file.with_file_name(explicit);
            folder = file.with_file_name("");
        } else if !self.workspace.join(&file).exists() {
            file = folder.join("mod.rs");
        }
        self.add(path, &file, &folder, parse(self.workspace, &file)?.items)
    }
}

/// The value of `#[path = "..."]`.
fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}
