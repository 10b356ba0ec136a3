//! Divides a GPU's time among the jobs that hold it together. Each pays for the time in which it
//! keeps the GPU busy, and all who hold the GPU at a moment share its idle time evenly. So the shares
//! add up to the time in which the GPU was held, and none is less than the job's busy time.

use super::span::TimeSpan;

/// One job's hold on the GPU. Each list is in order and has no overlaps.
pub struct GpuClaim<'a> {
    pub held: &'a [TimeSpan],
    /// The part of `held` in which it had a process there.
    pub used: &'a [TimeSpan],
    /// The share of the GPU's time that its processes keep busy.
    pub busy_ratio: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct GpuShare {
    pub held_seconds: f64,
    pub busy_seconds: f64,
    /// The time in which other jobs held the GPU too.
    pub shared_seconds: f64,
}

/// The sweep keeps running totals, and a claim's share is their rise between its start and its end.
/// That keeps a storm of short jobs beside many long ones from taking quadratic time.
pub fn divide(claims: &[GpuClaim]) -> Vec<GpuShare> {
    struct Edge {
        at: f64,
        claim: usize,
        is_use: bool,
        /// This is 1 at a start, and -1 at an end.
        sign: f64,
    }
    let mut edges = Vec::new();
    for (claim, GpuClaim { held, used, .. }) in claims.iter().enumerate() {
        for (spans, is_use) in [(held, false), (used, true)] {
            for span in *spans {
                edges.push(Edge { at: span.start, claim, is_use, sign: 1.0 });
                edges.push(Edge { at: span.end, claim, is_use, sign: -1.0 });
            }
        }
    }
    edges.sort_by(|a, b| a.at.total_cmp(&b.at));

    let mut shares = vec![GpuShare::default(); claims.len()];
    let (mut holders, mut demand) = (0.0, 0.0_f64);
    let (mut idle_each, mut granted, mut shared) = (0.0, 0.0, 0.0);
    let mut now = edges.first().map_or(0.0, |edge| edge.at);
    for Edge { at, claim, is_use, sign } in edges {
        let seconds = at - std::mem::replace(&mut now, at);
        if holders > 0.0 {
            idle_each += seconds * (1.0 - demand).clamp(0.0, 1.0) / holders;
            // Ratios from different polls can add up to more than the GPU has.
            granted += seconds / demand.max(1.0);
        }
        if holders > 1.0 {
            shared += seconds;
        }
        let share = &mut shares[claim];
        if is_use {
            let ratio = claims[claim].busy_ratio;
            demand += sign * ratio;
            share.busy_seconds -= sign * ratio * granted;
        } else {
            holders += sign;
            share.held_seconds -= sign * idle_each;
            share.shared_seconds -= sign * shared;
        }
    }
    shares.iter_mut().for_each(|share| share.held_seconds += share.busy_seconds);
    shares
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::span::{merge, total_seconds};
    use super::*;

    #[test]
    fn a_busy_job_pays_for_its_work_and_half_of_the_idle_time_that_it_shares() {
        let (long, short) =
            ([TimeSpan { start: 0.0, end: 8.0 }], [TimeSpan { start: 4.0, end: 8.0 }]);
        let shares = divide(&[
            GpuClaim { held: &long, used: &long, busy_ratio: 0.5 },
            GpuClaim { held: &short, used: &[], busy_ratio: 0.0 },
        ]);
        let figures =
            |share: &GpuShare| [share.held_seconds, share.busy_seconds, share.shared_seconds];
        assert_eq!([figures(&shares[0]), figures(&shares[1])], [[7.0, 4.0, 4.0], [1.0, 0.0, 4.0]]);
    }

    proptest! {
        #![proptest_config(sim::seeded())]

        #[test]
        fn shares_add_up_to_the_held_time(
            jobs in prop::collection::vec((prop::collection::vec((0.0..9.0, 0.0..4.0), 0..4), 0.0..1.0), 1..8),
        ) {
            let to_spans = |pairs: &Vec<(f64, f64)>| {
                let spans = pairs.iter().map(|&(start, length)| TimeSpan { start, end: start + length });
                let mut spans = spans.collect();
                merge(&mut spans, 0.0);
                spans
            };
            let spans: Vec<_> = jobs.iter().map(|(pairs, _)| to_spans(pairs)).collect();
            let claims = spans.iter().zip(&jobs).map(|(held, job)| GpuClaim { held, used: held, busy_ratio: job.1 });
            let shares = divide(&claims.collect::<Vec<_>>());

            let mut all = spans.concat();
            merge(&mut all, 0.0);
            let sum: f64 = shares.iter().map(|share| share.held_seconds).sum();
            prop_assert!((sum - total_seconds(&all)).abs() < 1e-9);
            for (share, own) in shares.iter().zip(&spans) {
                prop_assert!(share.busy_seconds <= share.held_seconds + 1e-9);
                prop_assert!(share.held_seconds <= total_seconds(own) + 1e-9);
            }
        }
    }
}
