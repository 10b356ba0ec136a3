//! Rule: the files of a crate do not import each other in a circle, so they can be read in order.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use anyhow::Result;

use crate::import_graph::{self, ImportGraph};
use crate::report::assert_no_violations;
use crate::{modules, workspace};

/// Describes the shortest circle through each file that is on one.
fn violations(workspace: &Path, root_file: &Path) -> Result<Vec<String>> {
    let modules = modules::read(workspace, root_file)?;
    let graph = import_graph::build(&modules);
    let mut circles = BTreeSet::new();
    for mut circle in graph.keys().filter_map(|file| shortest_circle(&graph, file)) {
        // A circle is found once from each of its files. Starting at the least makes those equal.
        let least = (0..circle.len()).min_by_key(|index| circle[*index]).unwrap_or_default();
        circle.rotate_left(least);
        circles.insert(circle);
    }
    Ok(circles.iter().map(|circle| describe(&graph, circle)).collect())
}

/// Searches breadth first. The last file of the result imports `start`, which is the first.
fn shortest_circle<'a>(graph: &ImportGraph<'a>, start: &'a Path) -> Option<Vec<&'a Path>> {
    let mut routes = VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(route) = routes.pop_front() {
        for &next in graph.get(route.last()?).into_iter().flat_map(|imports| imports.keys()) {
            if next == start {
                return Some(route);
            }
            if seen.insert(next) {
                routes.push_back([&route[..], &[next]].concat());
            }
        }
    }
    None
}

fn describe(graph: &ImportGraph, circle: &[&Path]) -> String {
    let mut text = circle[0].display().to_string();
    for (from, to) in circle.iter().zip(circle.iter().cycle().skip(1)) {
        text += &format!("\n  -> {} (by {})", to.display(), graph[from][to]);
    }
    text
}

#[test]
fn no_files_import_each_other_in_a_circle() -> Result<()> {
    let mut found = Vec::new();
    for root_file in workspace::crates()?.iter().flat_map(|krate| &krate.root_files) {
        found.extend(violations(workspace::root(), root_file)?);
    }
    assert_no_violations(
        &found,
        "Break one import of each circle. Usually both files need one type or constant: move it \
         to a file of its own that imports neither. If a child module uses a name that its parent \
         re-exports, import that name from the file that defines it.",
    );
    Ok(())
}

#[cfg(test)]
mod made_up {
    use super::*;

    fn circles(files: &[(&str, &str)]) -> Result<Vec<String>> {
        violations(workspace::made_up_files(files)?.path(), Path::new("lib.rs"))
    }

    /// The number of circles when `a/mod.rs` and `a/inner.rs` import `b.rs`, which has this text.
    fn circles_with(b: &str) -> Result<usize> {
        let a = "pub mod inner; use crate::b::B;";
        let files =
            [("lib.rs", "mod a; mod b;"), ("a/mod.rs", a), ("a/inner.rs", "use crate::b::B;")];
        Ok(circles(&[&files[..], &[("b.rs", b)]].concat())?.len())
    }

    #[test]
    fn a_circle_is_printed_once_as_a_path_of_files() -> Result<()> {
        let found = circles(&[
            ("lib.rs", "mod a; mod b; #[path = \"other.rs\"] mod c; use a::A;"),
            ("a.rs", "use crate::b::B;"),
            ("b.rs", "use super::c::C;"),
            ("other.rs", "fn f() { crate::a::f() }"),
        ])?;
        let circle = "a.rs\n  -> b.rs (by crate::b::B)\n  -> other.rs (by super::c::C)\n  \
                      -> a.rs (by crate::a::f)";
        assert_eq!(found, [circle]);
        Ok(())
    }

    #[test]
    fn a_child_may_use_its_parent_only_if_the_parent_does_not_use_the_child() -> Result<()> {
        for (parent, expected) in [
            ("mod child;", 0),
            ("mod child; fn f(child: u8) -> u8 { child }", 0),
            ("mod child; pub use child::X;", 1),
            ("mod child; pub use self::child::*;", 1),
            ("mod child; fn f() { child::f() }", 1),
        ] {
            let files = [("lib.rs", "mod a;"), ("a.rs", parent), ("a/child.rs", "use super::X;")];
            assert_eq!(circles(&files)?.len(), expected, "{parent}");
        }
        Ok(())
    }

    #[test]
    fn every_way_to_write_a_path_is_an_import() -> Result<()> {
        for (b, expected) in [
            ("use crate::{a::{A as Other}};", 1),
            ("use crate::a::inner::A;", 1),
            ("use crate::a::{self}; fn f() { a::inner::f() }", 2),
            ("struct B(Vec<crate::a::A>);", 1),
            ("fn f() { vec![B { field: crate::a::f() }]; }", 1),
            ("macro_rules! m { () => { $crate::a::f() } }", 1),
            ("#[arg(value_parser = crate::a::parse)] struct B;", 1),
            ("mod inline { use super::super::a::A; }", 1),
        ] {
            assert_eq!(circles_with(b)?, expected, "{b}");
        }
        Ok(())
    }

    #[test]
    fn tests_comments_strings_and_other_crates_are_not_imports() -> Result<()> {
        for b in [
            "#[cfg(test)] mod tests { use crate::a::A; }",
            "#[cfg(test)] mod tests;",
            "#[cfg(test)] use crate::a::A;",
            "impl B { #[cfg(test)] fn f() { crate::a::f() } }",
            "/// See [`crate::a::A`].\nconst B: &str = \"crate::a::A\";",
            "use other::a::A; fn f() { a::f() }",
            "pub(in crate::a::inner) struct B;",
        ] {
            assert_eq!(circles_with(b)?, 0, "{b}");
        }
        Ok(())
    }
}
