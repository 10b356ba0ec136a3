//! Reads the web configuration, and the files that it names, again each second.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_runtime::collector::{Collector, CollectorSpec};
use warpwatch_runtime::context::CollectorContext;

use super::access::AccessControl;
use super::web_config::WebConfig;

const SOURCE: Source = Source::new("web_config");
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The last good configuration stays in use while the files are broken.
pub struct WebConfigReloader {
    pub path: PathBuf,
    pub access: Arc<AccessControl>,
}

impl WebConfigReloader {
    fn reload(&self) -> Result<()> {
        let old = self.access.config();
        let new = WebConfig::read(&self.path)?;
        // An editor may have emptied the file for a moment, which must not open the port to all.
        let needs_restart = new.tls.is_some() != old.tls.is_some()
            || (old.needs_client_certificates && !new.needs_client_certificates)
            || (new.users.is_empty() && !old.users.is_empty());
        anyhow::ensure!(
            !needs_restart,
            "the agent needs a restart to turn TLS on or off, or to turn passwords or client \
             certificates off"
        );
        self.access.set_config(new);
        Ok(())
    }
}

impl Collector for WebConfigReloader {
    fn spec(&self) -> CollectorSpec {
        CollectorSpec { delays_readiness: false, ..CollectorSpec::new("web-config", [SOURCE]) }
    }

    fn run(&mut self, context: &CollectorContext) {
        while context.should_run() {
            context.sleep(RELOAD_INTERVAL);
            let status = match self.reload() {
                Ok(()) => SourceStatus::healthy(format!("following {}", self.path.display())),
                Err(error) => SourceStatus::degraded(
                    "reload_failed",
                    format!("{error:#}; the last good configuration stays in use"),
                ),
            };
            context.report(&SOURCE, status);
        }
    }
}
