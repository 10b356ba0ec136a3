//! Which processes a profile or a trace is about.

use serde::{Deserialize, Serialize};

use crate::workload::Workload;

/// All that are given have to match. With none, every process does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selector {
    /// This process and its descendants
    pub pid: Option<u32>,

    /// The processes of this pod
    pub pod: Option<String>,

    /// The processes of this container, named as in the metrics
    pub container: Option<String>,

    /// The processes of this Slurm job
    pub job: Option<String>,

    /// The processes of this systemd unit
    pub unit: Option<String>,

    /// The descendants of the process that asks.
    pub caller: bool,
}

impl Selector {
    pub fn admits(&self, workload: &Workload) -> bool {
        fn fits(
            wanted: &Option<String>,
            label: &Option<String>,
            alike: impl Fn(&str, &str) -> bool,
        ) -> bool {
            wanted.as_deref().is_none_or(|wanted| {
                label.as_deref().is_some_and(|label| wanted == label || alike(wanted, label))
            })
        }
        let namespace = workload.namespace.as_deref().unwrap_or_default();
        fits(&self.pod, &workload.pod, |wanted, pod| {
            wanted.split_once('/') == Some((namespace, pod))
        }) && fits(&self.container, &workload.container, |id, start| {
            id.len() == 64 && id.get(..12) == Some(start)
        }) && fits(&self.job, &workload.slurm_job, |_, _| false)
            && fits(&self.unit, &workload.unit, |wanted, unit| {
                unit.strip_suffix(".service") == Some(wanted)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_has_to_match() {
        let some = |text: &str| Some(text.to_owned());
        let workload = Workload {
            namespace: some("team"),
            pod: some("web"),
            container: some("main"),
            ..Workload::default()
        };
        let admits = |json| serde_json::from_str::<Selector>(json).unwrap().admits(&workload);
        assert!(
            admits("{}")
                && admits(r#"{"pod":"web"}"#)
                && admits(r#"{"pod":"team/web","container":"main"}"#)
        );
        assert!(
            !admits(r#"{"pod":"other/web"}"#)
                && !admits(r#"{"pod":"web","container":"side"}"#)
                && !admits(r#"{"job":"7"}"#)
        );
    }
}
