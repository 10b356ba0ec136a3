//! Keeps the manual true: its guides run against the demo, and its links are checked.

pub mod guides;
mod pages;
#[cfg(test)]
mod tests;
mod transcript;
