//! The incidents that can still be repeated or completed, and when each is handed out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warpwatch_model::incident::{Incident, IncidentKind, IncidentUpdate};
use warpwatch_model::losses::{Loss, Losses};
use warpwatch_model::messages::Output;

use super::limits::{IncidentLimiter, owner_of};
use crate::clock::Clock;
use crate::fairness::{self, Holding};

/// What happens again within this time is a repeat. A crash-looping pod waits 5 minutes at most.
const FOLD_SECONDS: f64 = 3600.0;
/// One incident is handed out at most this often, and one turn hands out so many known incidents.
const UPDATE_INTERVAL: Duration = Duration::from_secs(2);
const MAX_UPDATES_IN_A_TURN: usize = 16;
/// An incident counts as this much, and its stacks come on top.
const INCIDENT_BYTES: usize = 4096;
const MAX_BYTES: usize = 8 << 20;
const MAX_PIDS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Announcement {
    /// The incident is stored, and may still get better content.
    NotYet,
    Due,
    Made,
}

/// Which of the changed incidents are handed out.
#[derive(Clone, Copy, PartialEq)]
pub enum Handout {
    AtTheirRate,
    All,
}

pub struct Entry {
    incident: Incident,
    announcement: Announcement,
    is_changed: bool,
    sent_at: Option<Duration>,
    /// The Unix time, in seconds, from which a repeat is no longer folded into it.
    expires_at: f64,
}

impl Entry {
    pub fn get(&self) -> &Incident {
        &self.incident
    }

    pub fn change(&mut self) -> &mut Incident {
        self.is_changed = true;
        &mut self.incident
    }

    pub fn announce(&mut self) {
        if self.announcement == Announcement::NotYet {
            self.announcement = Announcement::Due;
        }
    }

    /// Says that it was still going on at this Unix time, in seconds.
    pub fn keep_from(&mut self, seconds: f64) {
        self.expires_at = self.expires_at.max(seconds + FOLD_SECONDS);
    }

    fn is_pending(&self) -> bool {
        self.is_changed || self.announcement == Announcement::Due
    }

    fn hand_out(&mut self, now: Duration) -> Output {
        let is_announcement = self.announcement == Announcement::Due;
        if is_announcement {
            self.announcement = Announcement::Made;
        }
        (self.is_changed, self.sent_at) = (false, Some(now));
        self.incident.is_provisional = self.announcement == Announcement::NotYet;
        let incident = self.incident.clone();
        Output::Incident(Box::new(IncidentUpdate { incident, is_announcement }))
    }

    fn bytes(&self) -> usize {
        let ranks = self.incident.waited_for.iter().chain(&self.incident.waiting);
        INCIDENT_BYTES + ranks.filter_map(|rank| Some(rank.stack.as_ref()?.bytes())).sum::<usize>()
    }
}

pub fn add_pid(pids: &mut Vec<u32>, pid: u32) {
    if pids.len() < MAX_PIDS && !pids.contains(&pid) {
        pids.push(pid);
    }
}

pub struct IncidentTable {
    hostname: Arc<str>,
    /// The earliest comes first.
    entries: Vec<Entry>,
    limiter: IncidentLimiter,
    /// How many this run of the agent has made.
    pub counts: BTreeMap<IncidentKind, u64>,
    refused: u64,
}

impl IncidentTable {
    pub fn new(hostname: Arc<str>) -> Self {
        let counts = IncidentKind::KNOWN.into_iter().map(|kind| (kind, 0)).collect();
        Self { hostname, entries: Vec::new(), limiter: Default::default(), counts, refused: 0 }
    }

    /// Returns the new incident's id, unless its job or its tenant is over the rate.
    pub fn add(
        &mut self,
        mut incident: Incident,
        announcement: Announcement,
        clock: Clock,
    ) -> Option<String> {
        if !self.limiter.try_acquire(&incident, clock.now) {
            self.refused += 1;
            return None;
        }
        *self.counts.entry(incident.kind).or_default() += 1;
        let number: u64 = self.counts.values().sum();
        let id = format!("{}-{:x}-{number}", self.hostname, clock.unix_now().as_nanos());
        incident.id.clone_from(&id);
        incident.hostname = self.hostname.to_string();
        self.push(incident, announcement).is_changed = true;
        Some(id)
    }

    fn push(&mut self, incident: Incident, announcement: Announcement) -> &mut Entry {
        let expires_at = incident.last_timestamp_seconds + FOLD_SECONDS;
        self.entries.push_mut(Entry {
            incident,
            announcement,
            is_changed: false,
            sent_at: None,
            expires_at,
        })
    }

    /// Takes an incident from the history, unless this run has it or it is another host's.
    pub fn adopt(&mut self, incident: Incident) -> Option<&mut Entry> {
        let is_new = *incident.hostname == *self.hostname && self.get_mut(&incident.id).is_none();
        let announcement =
            if incident.is_provisional { Announcement::Due } else { Announcement::Made };
        is_new.then(|| self.push(incident, announcement))
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.incident.id == id)
    }

    /// Finds the latest incident that is recent enough for `new` to repeat it, and that fits.
    pub fn find(&mut self, new: &Incident, fits: impl Fn(&Incident) -> bool) -> Option<&mut Entry> {
        let recent = self.entries.iter_mut().filter(|entry| {
            entry.incident.kind == new.kind
                && new.timestamp_seconds < entry.expires_at
                && fits(&entry.incident)
        });
        let last = |entry: &Entry| entry.incident.last_timestamp_seconds;
        let entry = recent.max_by(|a, b| last(a).total_cmp(&last(b)))?;
        entry.keep_from(new.last_timestamp_seconds);
        Some(entry)
    }

    /// As [`Self::find`], among the incidents of the same job.
    pub fn find_repeated(
        &mut self,
        new: &Incident,
        fits: impl Fn(&Incident) -> bool,
    ) -> Option<&mut Entry> {
        self.find(new, |old| old.fold_key == new.fold_key && fits(old))
    }

    pub fn has_pending(&self) -> bool {
        self.entries.iter().any(Entry::is_pending)
    }

    pub fn hand_out(&mut self, which: Handout, now: Duration, outputs: &mut Vec<Output>) {
        let mut updates = Vec::new();
        for entry in self.entries.iter_mut().filter(|entry| entry.is_pending()) {
            match entry.sent_at {
                Some(at) if which != Handout::All && entry.announcement != Announcement::Due => {
                    if now >= at + UPDATE_INTERVAL {
                        updates.push(entry);
                    }
                }
                _ => outputs.push(entry.hand_out(now)),
            }
        }
        updates.sort_by_key(|entry| entry.sent_at);
        let longest_waiting = updates.into_iter().take(MAX_UPDATES_IN_A_TURN);
        outputs.extend(longest_waiting.map(|entry| entry.hand_out(now)));
    }

    /// Drops what can no longer be repeated, and then the oldest of the owners with the most.
    pub fn sweep(&mut self, clock: Clock, losses: &mut Losses, outputs: &mut Vec<Output>) {
        losses.add(Loss::IncidentDropped, std::mem::take(&mut self.refused));
        self.limiter.expire(clock.now);
        let now = clock.unix_now().as_secs_f64();
        self.entries.retain(|entry| entry.is_pending() || now < entry.expires_at);
        if self.entries.iter().map(Entry::bytes).sum::<usize>() <= MAX_BYTES {
            return;
        }
        let holdings = self.entries.iter().enumerate().rev().map(|(item, entry)| Holding {
            owner: owner_of(&entry.incident),
            amount: entry.bytes(),
            item,
        });
        let mut excess = fairness::excess(holdings, MAX_BYTES);
        excess.sort_unstable();
        for index in excess.into_iter().rev() {
            let mut entry = self.entries.remove(index);
            entry.announce();
            if entry.is_pending() {
                outputs.push(entry.hand_out(clock.now));
            }
            losses.add(Loss::IncidentDropped, 1);
        }
    }
}
