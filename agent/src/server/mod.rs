//! The agent's servers: the read-only HTTP port, and the Unix sockets for control and for records.

mod access;
mod connection;
pub mod control;
mod host_reports;
pub mod http_port;
pub mod listeners;
mod live_page;
mod own_thread;
mod pages;
mod recent;
pub mod records;
mod response;
mod routes;
mod socket_folder;
pub mod sockets;
mod status_relay;
mod unix_socket;
mod web_config;
mod web_config_reloader;

pub use self::access::AccessControl;
pub use self::host_reports::HostReporter;
pub use self::pages::PageRenderer;
pub use self::recent::RecentReader;
pub use self::web_config::WebConfig;
pub use self::web_config_reloader::WebConfigReloader;
