//! The caller's `load` command: a job that launches at a given rate, and measures what it loses.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use crate::caller::Caller;

/// The caller reports its loss for each interval of this length.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub enum Pacing {
    /// The job keeps to deadlines, so it catches up after a delay.
    Deadlines,
    /// The job does a fixed amount of work after each launch, so probes slow it down.
    FixedWork,
}

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub pacing: Pacing,
    pub launches_per_second: u32,
    pub duration: Duration,
    /// The job launches for this long and then sleeps for as long, in turn. `None` is steady.
    pub burst: Option<Duration>,
}

impl Load {
    /// Starts the job and does not wait. The caller needs [`Caller::open_reference`] first.
    pub fn start(&self, caller: &mut Caller) -> Result<()> {
        let pacing = match self.pacing {
            Pacing::Deadlines => "paced",
            Pacing::FixedWork => "working",
        };
        let period = Duration::from_secs(1) / self.launches_per_second;
        let (on, off) = self.burst.map_or((self.duration, Duration::ZERO), |burst| (burst, burst));
        let [duration, on, off] = [self.duration, on, off].map(|time| time.as_millis());
        let (period, call) = (period.as_nanos(), Caller::LAUNCH);
        caller.tell(&format!("load {pacing} {duration} {on} {off} {period} {call}"))
    }
}

/// What the job measured of itself.
#[derive(Debug)]
pub struct LoadReport {
    pub launches: u64,
    /// Noise can make an interval's loss negative.
    lost_ns: Vec<i64>,
}

impl LoadReport {
    /// Waits for the end of the job that [`Load::start`] began.
    pub fn wait_for(caller: &mut Caller) -> Result<Self> {
        let answer = caller.answer()?;
        let (launches, lost_ns) = answer.split_once(' ').context("the load has no intervals")?;
        let lost_ns = lost_ns.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { launches: launches.parse()?, lost_ns })
    }

    /// The largest share of its time that the thread lost in any `window` after `settling`.
    pub fn largest_loss(&self, settling: Duration, window: Duration) -> Result<f64> {
        let intervals = |time: Duration| time.div_duration_f64(INTERVAL).round() as usize;
        ensure!(window >= INTERVAL, "the window is shorter than {INTERVAL:?}");
        let settled = self.lost_ns.get(intervals(settling)..).unwrap_or_default();
        let sums = settled.windows(intervals(window)).map(|lost| lost.iter().sum::<i64>());
        let largest = sums.max().context("the load was shorter than the window")?;
        Ok(largest as f64 / window.as_nanos() as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_loss_is_that_of_the_worst_window_after_settling() {
        let lost_ns = [90, 1, 2, 4, -1].map(|ms| ms * 1_000_000).to_vec();
        let report = LoadReport { launches: 0, lost_ns };
        assert_eq!(report.largest_loss(INTERVAL, 2 * INTERVAL).unwrap(), 0.03);
        assert!(report.largest_loss(INTERVAL, 5 * INTERVAL).is_err());
    }

    #[test]
    fn a_call_that_blocks_counts_as_lost_and_a_paced_job_makes_up_for_it() -> Result<()> {
        let duration = Duration::from_secs(2);
        let launches = |pacing| {
            let mut caller = Caller::with_library(&crate::libcuda())?;
            caller.open_reference(&crate::libcuda_with_push_prologue())?;
            caller.call(1, &format!("simDelayNextCall {}", duration.as_nanos() / 2))?;
            Load { pacing, launches_per_second: 100, duration, burst: None }.start(&mut caller)?;
            let report = LoadReport::wait_for(&mut caller)?;
            assert!(report.largest_loss(Duration::ZERO, duration)? > 0.4, "{report:?}");
            anyhow::Ok(report.launches)
        };
        assert!((150..=200).contains(&launches(Pacing::Deadlines)?));
        assert!((1..=101).contains(&launches(Pacing::FixedWork)?));
        Ok(())
    }
}
