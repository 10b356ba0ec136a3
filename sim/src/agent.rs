//! Starts the real agent as a child process, and reads its metrics over HTTP.

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use crate::page::Page;
use crate::process::Process;
use crate::wait::{PATIENCE, eventually};

/// The agent promises that a call which returned this long ago is on the page.
const LONGEST_DELAY: Duration = Duration::from_millis(250);

pub struct Agent {
    pub process: Process,
    pub address: SocketAddr,
    log: PathBuf,
    client: ureq::Agent,
}

impl Agent {
    /// The command for `warpwatch run` on a free loopback port, ignoring the host's configuration
    /// file. The agent's sockets, its history and its kernel log are in `folder`.
    pub fn command(program: &Path, folder: &Path) -> Command {
        let mut command = Command::new(program);
        command.args(["run", "--listen", "127.0.0.1:0", "--config", "/dev/null"]);
        command.arg("--runtime-dir").arg(folder.join("run"));
        command.arg("--state-dir").arg(folder.join("state"));
        command.arg("--kernel-log").arg(folder.join("kernel.log"));
        command
    }

    /// Starts the agent, and returns once it is ready.
    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        let mut process = Process::spawn(command.stderr(File::create(&log)?))?;
        let address = eventually(|| {
            let has_ended = process.0.try_wait()?.is_some();
            let text = std::fs::read_to_string(&log)?;
            let address = text.split_once("http://").and_then(|(_, rest)| rest.split_once('/'));
            match address {
                Some((address, _)) => Ok(Ok(address.parse()?)),
                None if has_ended => Ok(Err(anyhow::anyhow!("the agent did not start: {text}"))),
                None => anyhow::bail!("the agent has not logged its address: {text}"),
            }
        })??;
        let client = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            // The agent may close an idle connection just as it is used again.
            .max_idle_connections(0)
            .timeout_global(Some(PATIENCE))
            .build();
        let agent = Self { process, address, log, client: client.into() };
        eventually(|| agent.text("/readyz")).with_context(|| agent.log())?;
        // On an emulated or overloaded machine the probes can take so long to load that the agent
        // is ready before they are.
        agent.await_passing_sum("warpwatch_source_status source=probes state=starting", None)?;
        Ok(agent)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn get(
        &self,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<ureq::http::Response<Vec<u8>>> {
        let request = self.client.get(format!("http://{}{path}", self.address));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, mut body) = request.call()?.into_parts();
        Ok(ureq::http::Response::from_parts(head, body.with_config().limit(1 << 30).read_to_vec()?))
    }

    /// The body of an answer that has to have status 200.
    pub fn text(&self, path: &str) -> Result<String> {
        let response = self.get(path, &[])?;
        ensure!(response.status() == 200, "{path} answered {}", response.status());
        Ok(String::from_utf8(response.into_body())?)
    }

    pub fn scrape(&self) -> Result<Page> {
        Page::parse(self.text("/metrics")?)
    }

    /// Waits until the matching series sum to `expected`, and fails unless they then stay there.
    pub fn await_sum(&self, selector: &str, expected: impl Into<Option<f64>>) -> Result<Page> {
        self.await_sums(&[(selector, expected.into())])
    }

    /// As [`Self::await_sum`], for sums that have to hold on the same page.
    pub fn await_sums(&self, expected: &[(&str, Option<f64>)]) -> Result<Page> {
        await_settled(|| self.scrape(), expected)
            .with_context(|| format!("the agent's log:\n{}", self.log()))
    }

    /// Waits for the first page with this sum. Use it for a value that is expected to move on.
    pub fn await_passing_sum(&self, selector: &str, sum: impl Into<Option<f64>>) -> Result<Page> {
        await_first(|| self.scrape(), &[(selector, sum.into())])
            .with_context(|| format!("the agent's log:\n{}", self.log()))
    }
}

fn expect_all(page: Page, expected: &[(&str, Option<f64>)]) -> Result<Page> {
    expected.iter().try_for_each(|(selector, sum)| page.expect(selector, *sum))?;
    Ok(page)
}

fn await_first(scrape: impl Fn() -> Result<Page>, sums: &[(&str, Option<f64>)]) -> Result<Page> {
    eventually(|| expect_all(scrape()?, sums))
}

/// Waits for the sums, and checks them again a little later. A counter that counts too much passes
/// through the right value, so one page proves nothing.
fn await_settled(scrape: impl Fn() -> Result<Page>, sums: &[(&str, Option<f64>)]) -> Result<Page> {
    await_first(&scrape, sums)?;
    std::thread::sleep(LONGEST_DELAY);
    expect_all(scrape()?, sums).context("a sum was right, and then changed")
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Waits for two events on pages that give these counts in turn.
    fn await_two(counts: &[u32]) -> Result<Page> {
        let counts = RefCell::new(counts.iter());
        let scrape = || {
            let count = counts.borrow_mut().next().context("no page is left")?;
            Page::parse(format!("warpwatch_events_total {count}"))
        };
        await_settled(scrape, &[("warpwatch_events_total", Some(2.0))])
    }

    #[test]
    fn a_late_overcount_fails_and_a_late_right_count_passes() {
        assert!(await_two(&[0, 1, 2, 2]).is_ok());
        assert!(await_two(&[1, 2, 4]).is_err_and(|error| error.to_string().contains("changed")));
    }
}
