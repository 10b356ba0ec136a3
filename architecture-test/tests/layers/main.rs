//! Checks that the workspace follows the architecture in docs/contributing/architecture.md.
//!
//! Each rule has a file with its table, a function that lists the violations, a test on this
//! workspace, and a test on a made-up input that breaks the rule.

mod crate_edges;
mod import_circles;
mod import_graph;
mod modules;
mod pure_crates;
mod report;
mod reserved_libraries;
mod type_names;
mod workspace;
