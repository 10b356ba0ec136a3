//! The records and incidents from agents and files, with one copy of each.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{JobRecord, JobsRequest};

/// What it holds does not depend on the order in which copies were added, or on how often.
#[derive(Default)]
pub struct GatheredJobs {
    records: BTreeMap<String, JobRecord>,
    incidents: BTreeMap<String, Incident>,
    pub caveats: BTreeSet<String>,
}

impl GatheredJobs {
    pub fn add_record(&mut self, record: JobRecord) {
        keep_later(&mut self.records, record.id.clone(), record, |record| {
            (record.updated_timestamp_seconds, record.is_final, record.ending.is_some())
        });
    }

    pub fn add_incident(&mut self, incident: Incident) {
        keep_later(&mut self.incidents, incident.id.clone(), incident, |incident| {
            let Incident { last_timestamp_seconds, count, duration_seconds, ending, .. } = incident;
            (*count, *last_timestamp_seconds, *duration_seconds, ending.is_some())
        });
    }

    /// This comes after all copies were added, since an old copy may match where the latest does not.
    pub fn retain(&mut self, filter: &JobsRequest) {
        self.records.retain(|_, record| filter.matches(record));
    }

    pub fn records(&self) -> impl ExactSizeIterator<Item = &JobRecord> {
        self.records.values()
    }

    pub(super) fn incidents(&self) -> impl Iterator<Item = &Incident> {
        self.incidents.values()
    }
}

fn keep_later<T: Serialize + PartialEq, Age: PartialOrd>(
    kept: &mut BTreeMap<String, T>,
    id: String,
    copy: T,
    age: impl Fn(&T) -> Age,
) {
    match kept.entry(id) {
        Entry::Vacant(place) => drop(place.insert(copy)),
        Entry::Occupied(place) if *place.get() == copy => {}
        Entry::Occupied(mut place) => {
            // The text decides between copies of one age, so that the files' order never does.
            let order = |one: &T| (age(one), serde_json::to_string(one).ok());
            if order(&copy) > order(place.get()) {
                place.insert(copy);
            }
        }
    }
}
