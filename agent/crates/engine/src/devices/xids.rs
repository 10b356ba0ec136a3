//! Counts Xids. NVML and the kernel's log each see some that the other misses, and most are seen
//! by both, with nothing to match them by but their time. So reports that lie close together make
//! a burst, and a burst counts as many as its fullest source saw.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use warpwatch_model::device::{DeviceIdentity, Xid, XidSource};
use warpwatch_model::snapshot::XidCount;

/// These have a series before they first happen, so that `increase()` sees that.
const EXPECTED: [u32; 14] = [13, 31, 43, 45, 48, 62, 63, 64, 74, 79, 94, 95, 109, 119];
const BURST_GAP: Duration = Duration::from_secs(5);
/// NVML's reports come a poll late, and have to find their burst still there.
const MAX_BURSTS: usize = 32;
const MAX_GPUS: usize = 256;
const MAX_CODES: usize = 64;
const MAX_WAITING: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    uuid: Option<String>,
    /// Only if there is no UUID.
    pci_address: Option<String>,
}

struct Burst {
    first: Duration,
    last: Duration,
    /// By [`XidSource`].
    reports: [u64; 3],
}

#[derive(Default)]
struct Tally {
    count: u64,
    last_seen: Duration,
    bursts: VecDeque<Burst>,
}

impl Tally {
    fn add(&mut self, at: Duration, source: XidSource) {
        let is_near = |burst: &Burst| at + BURST_GAP >= burst.first && at <= burst.last + BURST_GAP;
        if !self.bursts.iter().any(is_near) {
            self.bursts.truncate(MAX_BURSTS - 1);
            self.bursts.push_front(Burst { first: at, last: at, reports: [0; 3] });
        }
        let Some(burst) = self.bursts.iter_mut().find(|burst| is_near(burst)) else { return };
        (burst.first, burst.last) = (burst.first.min(at), burst.last.max(at));
        let fullest = burst.reports.iter().copied().max();
        burst.reports[source as usize] += 1;
        self.count += u64::from(Some(burst.reports[source as usize]) > fullest);
    }
}

#[derive(Default)]
pub struct XidCounter {
    /// Every GPU that NVML has named, the most recent first, and whether NVML reports its Xids.
    known: Vec<(DeviceIdentity, bool)>,
    /// How many of those were in the last poll that found any.
    listed: usize,
    /// Until NVML has had its first try, a GPU without a name may be about to get one.
    has_polled: bool,
    waiting: Vec<(Xid, Duration)>,
    tallies: BTreeMap<Key, BTreeMap<Option<u32>, Tally>>,
}

impl XidCounter {
    pub fn note_poll(&mut self, gpus: impl Iterator<Item = (DeviceIdentity, bool)>) {
        let mut known: Vec<_> = gpus.filter(|(gpu, _)| gpu.uuid.is_some()).collect();
        if !known.is_empty() {
            self.listed = known.len();
        }
        for (gpu, reports_xids) in std::mem::take(&mut self.known) {
            match known.iter().position(|(listed, _)| listed.uuid == gpu.uuid) {
                Some(place) => known[place].1 |= reports_xids,
                None => known.push((gpu, reports_xids)),
            }
        }
        known.truncate(MAX_GPUS);
        (self.known, self.has_polled) = (known, true);
        std::mem::take(&mut self.waiting)
            .into_iter()
            .for_each(|(xid, offset)| self.add(xid, offset));
    }

    pub fn add(&mut self, xid: Xid, unix_offset: Duration) {
        if !self.has_polled && self.waiting.len() < MAX_WAITING {
            return self.waiting.push((xid, unix_offset));
        }
        let is_there =
            |gpu: &&DeviceIdentity| gpu.pci_address.is_some() && gpu.pci_address == xid.pci_address;
        let cached = self.known.iter().map(|(gpu, _)| gpu).find(is_there);
        let uuid = cached.and_then(|gpu| gpu.uuid.clone()).or(xid.uuid);
        let key = Key { pci_address: xid.pci_address.filter(|_| uuid.is_none()), uuid };
        let has_room = self.tallies.len() < MAX_GPUS || self.tallies.contains_key(&key);
        let codes = self.tallies.entry(if has_room { key } else { Key::default() }).or_default();
        let has_room = codes.len() < MAX_CODES || codes.contains_key(&Some(xid.code));
        let code = Some(xid.code).filter(|code| has_room || EXPECTED.contains(code));
        let tally = codes.entry(code).or_default();
        tally.last_seen = tally.last_seen.max(xid.at + unix_offset);
        // Counting it would make every restart of the agent look like a new fault.
        if xid.source != XidSource::LogBeforeStart {
            tally.add(xid.at, xid.source);
        }
    }

    /// A 0 is shown only for a GPU whose faults would be seen.
    pub fn counts(&self, is_log_followed: bool) -> Vec<XidCount> {
        let mut rows = BTreeMap::new();
        let listed = self.known.iter().take(self.listed);
        for (gpu, _) in listed.filter(|(_, reports_xids)| *reports_xids || is_log_followed) {
            let key = Key { uuid: gpu.uuid.clone(), pci_address: None };
            rows.extend(EXPECTED.map(|code| ((key.clone(), Some(code)), None)));
        }
        for (key, codes) in &self.tallies {
            rows.extend(codes.iter().map(|(code, tally)| ((key.clone(), *code), Some(tally))));
        }
        let rows = rows.into_iter().map(|((Key { uuid, pci_address }, code), tally)| XidCount {
            index: self.known.iter().find(|(gpu, _)| gpu.uuid == uuid).map(|(gpu, _)| gpu.index),
            uuid,
            pci_address,
            code,
            count: tally.map_or(0, |tally| tally.count),
            last_seen: tally.map(|tally| tally.last_seen),
        });
        rows.collect()
    }
}
