//! Turns a request for jobs into SQL. A test holds this equal to `JobsRequest::matches`.

use rusqlite::types::Value;
use warpwatch_model::jobs::{JobGrouping, JobsRequest};

/// A condition on the table `entries`, and the values of its parameters.
pub(crate) struct Condition {
    pub sql: String,
    pub values: Vec<Value>,
}

impl Condition {
    pub fn new(sql: &str) -> Self {
        Self { sql: sql.to_owned(), values: Vec::new() }
    }

    pub fn and<T: Into<Value>>(&mut self, sql: &str, values: impl IntoIterator<Item = T>) {
        self.sql += &format!(" AND ({sql})");
        self.values.extend(values.into_iter().map(Into::into));
    }

    pub fn of_jobs(request: &JobsRequest) -> Self {
        let (mut condition, select) = (Self::new("kind = 'job'"), &request.select);
        if let Some(since) = request.since_timestamp_seconds {
            condition.and("last_timestamp >= ?", [since]);
        }
        if let Some(until) = request.until_timestamp_seconds {
            condition.and("last_timestamp < ?", [until]);
        }
        if let Some(pid) = select.pid {
            condition.and("instr(pids, ?)", [format!(" {pid} ")]);
        }
        if let Some(pod) = &select.pod {
            let (namespace, name) = pod.split_once('/').unzip();
            let values = [Some(pod.as_str()), namespace, name].map(|part| part.map(str::to_owned));
            condition.and("pod = ? OR (ifnull(namespace, '') = ? AND pod = ?)", values);
        }
        if let Some(container) = &select.container {
            let short_id = container.get(..12).filter(|_| container.len() == 64);
            let values = [Some(container.clone()), short_id.map(str::to_owned)];
            condition.and("container IN (?, ?)", values);
        }
        if let Some(job) = &select.job {
            condition.and("slurm_job = ?", [job.clone()]);
        }
        if let Some(unit) = &select.unit {
            condition.and("unit IN (?, ?)", [unit.clone(), format!("{unit}.service")]);
        }
        condition
    }
}

/// The SQL for `JobGrouping::value_of`.
pub(crate) fn group_value(grouping: JobGrouping) -> &'static str {
    match grouping {
        JobGrouping::User => "user",
        JobGrouping::Account => "account",
        JobGrouping::Partition => "partition_name",
        JobGrouping::Namespace => "namespace",
        JobGrouping::Pod => "ifnull(namespace, '') || '/' || pod",
        JobGrouping::Container => "container",
        JobGrouping::SlurmJob => "slurm_job",
        JobGrouping::Unit => "unit",
        JobGrouping::Hostname => "hostname",
        JobGrouping::Ending => "ending",
    }
}
