//! Finds which files of a crate import which.
//!
//! A file imports another if it has a `use` or an inline path that leads into that file. A path
//! leads to the deepest module that it names, so a name that a parent re-exports counts as the
//! parent's. A `mod` declaration alone is no import.

use std::collections::BTreeMap;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{ImplItemFn, Item, ItemUse, UseTree, Visibility};

use crate::modules::{ModulePath, Modules, is_test_only};

/// For each file, the files that it imports, each with one path that shows it.
pub type ImportGraph<'a> = BTreeMap<&'a Path, BTreeMap<&'a Path, String>>;

pub fn build(modules: &Modules) -> ImportGraph<'_> {
    let mut graph = ImportGraph::new();
    for (module_path, module) in modules {
        let mut paths = WrittenPaths::default();
        module.items.iter().for_each(|item| paths.visit_item(item));

        let mut scope = Scope { modules, module_path, imported_modules: BTreeMap::new() };
        for (local_name, path) in &paths.in_uses {
            if let Some((target, [])) = scope.resolve(path) {
                scope.imported_modules.insert(local_name, target);
            }
        }
        let in_uses = paths.in_uses.iter().map(|(_, path)| (path, &path[..]));
        // The last name of an inline path is an item, even where a module has the same name.
        let inline = paths.inline.iter().map(|path| (path, &path[..path.len() - 1]));
        for (written, module_names) in in_uses.chain(inline) {
            if let Some(target) = scope.resolve(module_names).and_then(|(to, _)| modules.get(&to))
                && target.file != module.file
            {
                let imports = graph.entry(&module.file).or_default();
                imports.entry(&target.file).or_insert_with(|| written.join("::"));
            }
        }
    }
    graph
}

/// The module names that a path can begin with, inside one module.
struct Scope<'a> {
    modules: &'a Modules,
    module_path: &'a [String],
    /// After `use crate::a;`, the path `a::b::C` leads to the module `crate::a::b`.
    imported_modules: BTreeMap<&'a String, ModulePath>,
}

impl Scope<'_> {
    /// Returns the deepest module that `path` names and the rest of the path, or `None` if the
    /// path does not begin with a module of this crate.
    fn resolve<'p>(&self, path: &'p [String]) -> Option<(ModulePath, &'p [String])> {
        let (first, mut rest) = path.split_first()?;
        let mut module = match first.as_str() {
            "crate" => Vec::new(),
            _ => self
                .step(self.module_path, first)
                .or_else(|| self.imported_modules.get(first).cloned())?,
        };
        while let Some(next) = rest.first().and_then(|name| self.step(&module, name)) {
            (module, rest) = (next, &rest[1..]);
        }
        Some((module, rest))
    }

    fn step(&self, from: &[String], name: &str) -> Option<ModulePath> {
        let next = match name {
            "self" => from.to_vec(),
            "super" => from.split_last()?.1.to_vec(),
            child => [from, &[child.to_owned()]].concat(),
        };
        self.modules.contains_key(&next).then_some(next)
    }
}

/// The paths in one module's source, as lists of names.
#[derive(Default)]
struct WrittenPaths {
    /// Each with the name that the `use` brings into scope.
    in_uses: Vec<(String, Vec<String>)>,
    /// None of these is empty.
    inline: Vec<Vec<String>>,
}

impl WrittenPaths {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_use(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_use(prefix, tree)),
            UseTree::Glob(_) => self.in_uses.push(("*".to_owned(), prefix.to_vec())),
            UseTree::Rename(alias) => {
                self.in_uses.push((alias.rename.to_string(), with(&alias.ident)));
            }
            UseTree::Name(leaf) => {
                let path = with(&leaf.ident);
                let local_name = path.iter().rfind(|name| *name != "self").cloned();
                self.in_uses.push((local_name.unwrap_or_default(), path));
            }
        }
    }
}

impl Visit<'_> for WrittenPaths {
    fn visit_item(&mut self, item: &Item) {
        let attributes: &[_] = match item {
            Item::Const(item) => &item.attrs,
            Item::Fn(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !is_test_only(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &ImplItemFn) {
        if !is_test_only(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if item.leading_colon.is_none() {
            self.add_use(&[], &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.inline.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// `pub(in crate::a)` has a path, but imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    /// syn leaves the arguments of macros and attributes as tokens. There, a path is a run of
    /// names with two colons between each pair.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut follows_name, mut colons) = (false, 0);
        for token in tokens.clone() {
            match &token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) => match self.inline.last_mut() {
                    Some(path) if follows_name && colons == 2 => path.push(name.to_string()),
                    _ => self.inline.push(vec![name.to_string()]),
                },
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            (follows_name, colons) = (matches!(token, TokenTree::Ident(_)), 0);
        }
    }
}
