//! Reads the history from an agent, page by page.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use warpwatch_model::history::{
    INCIDENTS_ROUTE, IncidentPage, IncidentPageRequest, IncidentsRequest, JOB_SUMS_ROUTE,
    JOBS_ROUTE, JobPage, JobPageRequest, JobSumsAnswer, JobSumsRequest,
};
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{JobGroup, JobGrouping, JobRecord, JobsRequest};

use crate::client::AgentClient;

/// One answer can have to read the whole history from a slow disk.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct HistoryClient {
    agent: AgentClient,
    /// What the answers so far may lack.
    pub caveats: BTreeSet<String>,
}

impl HistoryClient {
    pub fn new(agent: AgentClient) -> Self {
        Self { agent, caveats: BTreeSet::new() }
    }

    pub fn records(&mut self, filter: JobsRequest, mut take: impl FnMut(JobRecord)) -> Result<()> {
        let mut request = JobPageRequest { filter, after: None };
        loop {
            let page: JobPage = self.agent.call(JOBS_ROUTE, &request, TIMEOUT)?;
            page.records.into_iter().for_each(&mut take);
            self.caveats.extend(page.caveats);
            request.after = page.next;
            if request.after.is_none() {
                return Ok(());
            }
        }
    }

    /// Returns `None` if there are more groups than the agent adds up.
    pub fn sums(&mut self, filter: JobsRequest, by: JobGrouping) -> Result<Option<Vec<JobGroup>>> {
        let request = JobSumsRequest { filter, by };
        let answer: JobSumsAnswer = self.agent.call(JOB_SUMS_ROUTE, &request, TIMEOUT)?;
        self.caveats.extend(answer.caveats);
        Ok(answer.groups)
    }

    pub fn incidents(&mut self, filter: IncidentsRequest) -> Result<Vec<Incident>> {
        let (mut request, mut incidents) =
            (IncidentPageRequest { filter, after: None }, Vec::new());
        loop {
            let page: IncidentPage = self.agent.call(INCIDENTS_ROUTE, &request, TIMEOUT)?;
            incidents.extend(page.incidents);
            self.caveats.extend(page.caveats);
            request.after = page.next;
            if request.after.is_none() {
                return Ok(incidents);
            }
        }
    }
}
