//! `warpwatch top`: what it knows, what its keys do, and how it is drawn.

mod command;
mod devices;
mod layout;
mod model;
mod processes;
mod screen;
mod sparkline;

pub use command::{TopFlags, run};
