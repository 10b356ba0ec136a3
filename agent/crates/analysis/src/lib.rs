//! What snapshots and recordings mean: the host's health, the overview, and the analyses of profiles
//! and traces. Everything here is a pure function of its arguments.
#![forbid(unsafe_code)]

pub mod health;
pub mod overview;
pub mod profile;
pub mod trace;
