//! What the probes and the agent both have to agree on: the records in the ring, the attach
//! cookie, and the keys and values of the maps.
#![no_std]

pub mod communicator;
pub mod cookie;
pub mod event;
pub mod handover;
pub mod ioctl;
pub mod layout;
pub mod maps;
mod origin;
pub mod policy;
pub mod range;
pub mod ring;
pub mod sampler;
pub mod slots;
