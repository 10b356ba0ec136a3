//! Which processes are traced, as `--include` and `--exclude` say.

use std::str::FromStr;
use std::time::Duration;

use agent_common::event::Comm;
use serde::{Deserialize, Serialize};
use strum::VariantNames as _;

use crate::process::{ProcessInfo, ProcfsId};
use crate::text;
use crate::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
enum ScopeKey {
    Namespace,
    Pod,
    Container,
    SlurmJob,
    Unit,
    Comm,
    User,
}

/// One `KEY=GLOB`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ScopeRule {
    key: ScopeKey,
    pattern: glob::Pattern,
}

/// The kernel keeps this much of a process's name.
const COMM_BYTES: usize = size_of::<Comm>() - 1;

impl FromStr for ScopeRule {
    type Err = String;

    fn from_str(rule: &str) -> Result<Self, String> {
        let keys = ScopeKey::VARIANTS.join(", ");
        let (key, glob) =
            rule.split_once('=').map(|(key, glob)| (key.trim(), glob.trim())).ok_or_else(|| {
                format!("expected KEY=GLOB, such as pod=serve-*, with a key of {keys}")
            })?;
        let key = ScopeKey::from_str(&key.replace('-', "_"))
            .map_err(|_| format!("{key:?} is not a key: expected one of {keys}"))?;
        if glob.is_empty() {
            return Err("expected a pattern after the =, such as *".to_owned());
        }
        // Such a pattern would match nothing, and leave a tenant traced without a word.
        if glob.contains('=') {
            return Err(
                "expected one rule; give each rule its own option, and write ? to match an = in a \
                 name"
                    .to_owned(),
            );
        }
        let literal_bytes = glob.find(['*', '?', '[']).unwrap_or(glob.len());
        if key == ScopeKey::Comm && literal_bytes > COMM_BYTES {
            return Err(format!(
                "the kernel keeps only {COMM_BYTES} bytes of a process's name, so this pattern \
                 can never match"
            ));
        }
        let pattern = glob::Pattern::new(glob)
            .map_err(|error| format!("{glob:?} is not a valid pattern: {}", error.msg))?;
        Ok(Self { key, pattern })
    }
}

impl TryFrom<String> for ScopeRule {
    type Error = String;

    fn try_from(rule: String) -> Result<Self, String> {
        rule.parse()
    }
}

impl From<ScopeRule> for String {
    fn from(ScopeRule { key, pattern }: ScopeRule) -> Self {
        format!("{key}={pattern}")
    }
}

/// What the rules can ask about a process.
#[derive(Clone, Copy)]
pub struct ScopeSubject<'a> {
    pub workload: &'a Workload,
    pub comm: Option<&'a Comm>,
    pub uid: Option<u32>,
    pub user_name: Option<&'a str>,
}

impl<'a> From<&'a ProcessInfo> for ScopeSubject<'a> {
    fn from(info: &'a ProcessInfo) -> Self {
        Self {
            workload: &info.workload,
            comm: Some(&info.comm),
            uid: info.uid,
            user_name: info.user_name.as_deref(),
        }
    }
}

impl ScopeRule {
    /// A process that lacks the key matches no pattern, not even `*`.
    fn matches(&self, process: ScopeSubject) -> bool {
        let fits = |value: Option<&str>| value.is_some_and(|value| self.pattern.matches(value));
        let ScopeSubject { workload, comm, uid, user_name } = process;
        match self.key {
            ScopeKey::Namespace => fits(workload.namespace.as_deref()),
            ScopeKey::Pod => fits(workload.pod.as_deref()),
            ScopeKey::Container => fits(workload.container.as_deref()),
            ScopeKey::SlurmJob => fits(workload.slurm_job.as_deref()),
            ScopeKey::Unit => fits(workload.unit.as_deref()),
            ScopeKey::Comm => fits(comm.map(|comm| text::label_until_nul(comm)).as_deref()),
            ScopeKey::User => fits(user_name) || fits(uid.map(|uid| uid.to_string()).as_deref()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TraceScope {
    pub include: Vec<ScopeRule>,
    pub exclude: Vec<ScopeRule>,
}

impl TraceScope {
    pub fn has_rules(&self) -> bool {
        !self.include.is_empty() || !self.exclude.is_empty()
    }

    pub fn needs_user_names(&self) -> bool {
        self.include.iter().chain(&self.exclude).any(|rule| rule.key == ScopeKey::User)
    }

    /// One rule of `include` is enough, and exclusion wins.
    pub fn leaves_out(&self, process: ScopeSubject) -> bool {
        let any_matches = |rules: &[ScopeRule]| rules.iter().any(|rule| rule.matches(process));
        any_matches(&self.exclude) || !(self.include.is_empty() || any_matches(&self.include))
    }
}

/// Whether the probes see a process's launches, copies and waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Coverage {
    /// They have done so for as long as its library has had probes.
    #[default]
    Whole,
    /// They have done so since it got links of its own, at this time on the monotonic clock.
    Since(Duration),
    /// The scope leaves it out.
    Excluded,
    /// It needs links of its own, and has none.
    Unlinked,
}

impl Coverage {
    pub fn is_traced(self) -> bool {
        matches!(self, Self::Whole | Self::Since(_))
    }

    /// Silence before this time means nothing.
    pub fn since(self) -> Duration {
        if let Self::Since(linked_at) = self { linked_at } else { Duration::ZERO }
    }
}

/// The coverage of the processes in the probes' plan. Each report replaces the last one whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CoverageReport {
    pub processes: Vec<(ProcfsId, Coverage)>,
    /// The most processes that have entry probes of their own on one library.
    pub linked_processes: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaves_out(include: &[&str], exclude: &[&str]) -> bool {
        let rules = |rules: &[&str]| rules.iter().map(|rule| rule.parse().unwrap()).collect();
        let workload = Workload {
            namespace: Some("serving".into()),
            pod: Some("llm-7".into()),
            container: Some("engine".into()),
            unit: Some("pbs:1001.server".into()),
            ..Workload::default()
        };
        let comm = Some(b"python3\0\0\0\0\0\0\0\0\0");
        let process =
            ScopeSubject { workload: &workload, comm, uid: Some(1200), user_name: Some("infer") };
        TraceScope { include: rules(include), exclude: rules(exclude) }.leaves_out(process)
    }

    #[test]
    fn each_key_matches_its_own_value_whole() {
        let matching = "namespace=serving pod=llm-[0-9] container=* unit=pbs:* comm=python? \
                        user=infer user=1200 POD=llm*";
        for rule in matching.split(' ') {
            assert!(leaves_out(&[], &[rule]) && !leaves_out(&[rule], &[]), "{rule}");
        }
        for rule in "namespace=serv pod=serving slurm-job=* comm=Python3 user=120".split(' ') {
            assert!(!leaves_out(&[], &[rule]) && leaves_out(&[rule], &[]), "{rule}");
        }
    }

    #[test]
    fn one_inclusion_is_enough_and_exclusion_wins() {
        assert!(!leaves_out(&[], &[]));
        assert!(!leaves_out(&["namespace=training", "user=infer"], &["pod=web-*"]));
        assert!(leaves_out(&["namespace=serving"], &["pod=web-*", "container=engine"]));
    }

    #[test]
    fn a_bad_rule_is_refused_with_its_cause() {
        for (rule, cause) in [
            ("serving", "expected KEY=GLOB"),
            ("node=a", "\"node\" is not a key"),
            ("pod=", "expected a pattern"),
            ("pod=a[", "is not a valid pattern"),
            ("comm=tritonserver-main", "only 15 bytes"),
        ] {
            let refusal = rule.parse::<ScopeRule>().unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
