//! Says how long a job's steps take, and which ranks wait for their data loaders.

use warpwatch_model::host_report::{Activity, StepPace};
use warpwatch_model::units::{self, percent};

use super::facts::JobFacts;
use super::job::Member;

/// Any rank is in a fetch now and then, so only one that has lasted this long is worth saying.
const LONG_FETCH_SECONDS: f64 = 1.0;
/// A rank stands out if its data takes this much more of a step than the typical rank's.
const NOTABLE_WAIT_SHARE: f64 = 0.15;

pub const LOADER_ADVICE: &str =
    "It waits for its data loader. Check the loader's workers, their CPUs and the storage.";

/// For how long the member has been in a data loader's fetch, if that is long.
pub fn long_fetch(member: &Member) -> Option<f64> {
    let seconds = member.process.fetching_seconds.filter(|_| member.activity != Activity::Exited);
    seconds.filter(|seconds| *seconds >= LONG_FETCH_SECONDS)
}

fn pace(member: &Member) -> Option<StepPace> {
    member.process.step_pace.filter(|pace| pace.step_seconds > 0.0)
}

fn median_by(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// The medians over the job's ranks.
pub fn typical_pace(facts: &JobFacts) -> Option<StepPace> {
    let paces = || facts.members.iter().filter_map(pace);
    Some(StepPace {
        step_seconds: median_by(paces().map(|pace| pace.step_seconds))?,
        data_wait_seconds: median_by(paces().filter_map(|pace| pace.data_wait_seconds)),
    })
}

/// The member that waits for data longest, with its share of a step, if that is far above the others'.
pub fn most_starved(facts: &JobFacts) -> Option<(usize, f64)> {
    let usual = typical_pace(facts)?.data_wait_ratio()?;
    let ratios = facts.members.iter().enumerate();
    let ratios =
        ratios.filter_map(|(index, member)| Some((index, pace(member)?.data_wait_ratio()?)));
    ratios.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, most)| most - usual >= NOTABLE_WAIT_SHARE)
}

/// `described` are the members whose fetches other evidence has told of.
pub fn evidence(facts: &JobFacts, described: &[usize]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut fetching = facts.those(|member, _| long_fetch(member).is_some());
    fetching.retain(|index| !described.contains(index));
    let ages = fetching.iter().filter_map(|index| long_fetch(&facts.members[*index]));
    if let Some(shortest) = ages.reduce(f64::min) {
        let (has, more) = if fetching.len() == 1 { ("has", "") } else { ("have", " or more") };
        let (who, age) = (facts.who(&fetching), units::age(shortest));
        lines.push(format!("{who} {has} been in a data loader's fetch for {age}{more}"));
    }
    if let Some(pace) = typical_pace(facts) {
        let mut line = format!("its latest steps took {} each", units::time(pace.step_seconds));
        if let Some(ratio) = pace.data_wait_ratio() {
            line += &format!(", of which a typical rank waited {} for data", percent(ratio));
        }
        if let Some((index, ratio)) = most_starved(facts) {
            line += &format!(", and {} waited {}", facts.who(&[index]), percent(ratio));
        }
        lines.push(line);
    }
    lines
}
