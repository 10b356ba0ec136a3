//! One row of the table of scenarios.

use std::collections::{BTreeMap, BTreeSet};

use sim::{AlertCase, Page, Scrape};
use warpwatch_model::finding::FindingKind;
use warpwatch_model::incident::IncidentKind;
use warpwatch_model::snapshot::Snapshot;

use super::node::Node;

pub struct Scenario {
    pub name: &'static str,
    pub play: fn(&mut Node),
    /// Every kind that is ever found, with every pid that findings of that kind ever name.
    pub findings: &'static [(FindingKind, &'static [u32])],
    /// Every alert that ever fires. Each has to fire for exactly one set of labels.
    pub alerts: &'static [&'static str],
}

impl Scenario {
    /// A look-alike of a fault, which must raise nothing.
    pub const fn healthy(name: &'static str, play: fn(&mut Node)) -> Self {
        Self { name, play, findings: &[], alerts: &[] }
    }

    fn played(&self) -> Node {
        let mut node = Node::new();
        (self.play)(&mut node);
        node
    }

    pub fn check_findings(&self) {
        let node = self.played();
        let mut found = BTreeMap::<_, BTreeSet<u32>>::new();
        for finding in &node.findings_ever {
            assert!(!finding.evidence.is_empty() && !finding.advice.is_empty(), "{finding:?}");
            found.entry(finding.kind).or_default().extend(&finding.pids);
        }
        let expected: BTreeMap<_, BTreeSet<u32>> = self
            .findings
            .iter()
            .map(|(kind, pids)| (*kind, pids.iter().copied().collect()))
            .collect();
        assert_eq!(found, expected, "{}: {:#?}", self.name, node.findings_ever.last());
        self.check_incidents(&node);
    }

    /// It has to leave the incidents that its findings call for, and no others.
    fn check_incidents(&self, node: &Node) {
        let (name, incidents) = (self.name, node.incidents());
        let pids_of =
            |wanted| self.findings.iter().find(|(kind, _)| *kind == wanted).map(|(_, pids)| *pids);
        let has = |kind| incidents.iter().any(|incident| incident.kind == kind);
        assert_eq!(has(IncidentKind::Hang), pids_of(FindingKind::JobStuck).is_some(), "{name}");
        // A job that is refused memory and goes on has an incident, and no finding.
        let is_refused =
            pids_of(FindingKind::OutOfMemory).is_some() || name.contains("does without");
        assert_eq!(has(IncidentKind::OutOfMemory), is_refused, "{name}");
        assert!(
            !self.findings.is_empty() || is_refused || incidents.is_empty(),
            "{name}: {incidents:#?}"
        );
        let mut culprits = [FindingKind::RankWaitedFor, FindingKind::ProcessFailing].into_iter();
        let culprits = culprits.find_map(pids_of).unwrap_or_default();
        for rank in incidents.iter().flat_map(|incident| &incident.waited_for) {
            assert!(culprits.contains(&rank.pid), "{name}: {incidents:#?}");
        }
    }

    pub fn alert_case(&self) -> AlertCase {
        let scrape = |snapshot: &Snapshot| {
            let page = Page::parse(warpwatch_export::prometheus_text(snapshot).unwrap()).unwrap();
            Scrape { unix_time: snapshot.taken_at, page: Some(page) }
        };
        let scrapes = self.played().scraped.iter().map(scrape).collect();
        AlertCase { name: self.name.to_owned(), scrapes, alerts: self.alerts }
    }
}
