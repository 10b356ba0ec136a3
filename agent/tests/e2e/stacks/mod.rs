//! `warpwatch stack`, on real processes.

mod command;
mod native;
mod python;
mod reading;
