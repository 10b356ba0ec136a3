//! The headings under which `--help` groups the options.

pub const SERVING: &str = "Serving metrics";
pub const FILES: &str = "Sockets and history";
pub const HOST: &str = "Libraries, devices and pods";
pub const HANGS: &str = "Hangs and stacks";
pub const PROBES: &str = "Probes and their overhead";
pub const LIMITS: &str = "Limits";
