//! Hands out one GPU's time, activity and energy to the jobs that have held it in a round.

use std::time::Duration;

use warpwatch_model::device::{Device, Figure, Figures};

use super::energy::EnergyMeter;
use super::held_gpu::HeldGpu;
use super::sharing::{GpuClaim, divide};

/// The smallest MIG instance has this fraction of a GPU's memory.
const SMALLEST_INSTANCE: f64 = 1.0 / 8.0;

#[derive(Default)]
pub struct GpuMeter {
    /// The end of the latest time that a job has paid for. A claim that comes late, as a Slurm job's
    /// does, still gets the time since.
    counted_until: f64,
    read_at: Duration,
    energy: EnergyMeter,
}

impl GpuMeter {
    /// `gpu` is the latest reading, if there is one.
    pub fn settle(&mut self, gpu: Option<&Device>, holders: &mut [&mut HeldGpu]) {
        let new_reading = gpu.filter(|gpu| gpu.read_at != self.read_at);
        holders.iter_mut().for_each(|holder| holder.merge_claim(self.counted_until));
        // The jobs whose MIG instance is not known come last, and get what the others leave.
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.part.instance));
        let mut unclaimed = 1.0_f64;
        for holders in holders.chunk_by_mut(|a, b| a.part.instance == b.part.instance) {
            let part = PartReading::of(gpu, holders[0].part.instance);
            if let Some(gpu) = new_reading {
                apportion_utilization(gpu, &part, holders);
            } else if gpu.is_none() {
                holders.iter_mut().for_each(|holder| holder.note_poll(0.0, None));
            }
            if holders.iter().any(|holder| !holder.claim.held.is_empty()) {
                let size = part.size.min(unclaimed);
                unclaimed -= size;
                count_round(&PartReading { size, ..part }, holders);
            }
        }
        for holder in &mut *holders {
            holder.watts = holder.watts.or_else(|| gpu?.figures.get(Figure::Power));
            self.counted_until = self.counted_until.max(holder.counted_until);
            let model = &mut holder.figures.model;
            *model = model.take().or_else(|| gpu?.identity.model.clone());
        }
        if let Some(gpu) = new_reading {
            self.read_at = gpu.read_at;
            self.apportion_energy(gpu, holders);
        } else if gpu.is_none() {
            // The counter's rise across an outage says nothing about the time that was held.
            self.energy = EnergyMeter::default();
            holders.iter_mut().for_each(|holder| holder.settle_energy());
        }
    }

    fn apportion_energy(&mut self, gpu: &Device, holders: &mut [&mut HeldGpu]) {
        let held: f64 = holders.iter().map(|holder| holder.unpriced.held_seconds).sum();
        let used: f64 = holders.iter().map(|holder| holder.unpriced.used_seconds).sum();
        let energy = self.energy.read(gpu, held);
        for holder in holders {
            let own = std::mem::take(&mut holder.unpriced);
            let Some(energy) = energy.as_ref().filter(|_| own.held_seconds > 0.0) else { continue };
            let share = if used > 0.0 { own.used_seconds / used } else { own.held_seconds / held };
            let figures = &mut holder.figures;
            // The energy of a job that was gone by its first poll is a share of that interval's.
            let was_never_polled = figures.busy_seconds.is_none();
            figures.is_estimate |= energy.is_from_power || was_never_polled;
            *figures.energy_joules.get_or_insert(0.0) += energy.joules * share;
            holder.watts = Some(energy.joules * share / own.held_seconds);
        }
    }
}

/// What the latest reading says about a whole GPU, or about one MIG instance.
struct PartReading<'a> {
    instance: Option<u32>,
    /// The fraction of the GPU. An instance's is that of its memory.
    size: f64,
    is_partition: bool,
    has_process_list: bool,
    figures: Option<&'a Figures>,
}

impl<'a> PartReading<'a> {
    fn of(gpu: Option<&'a Device>, instance: Option<u32>) -> Self {
        let instances = gpu.map_or(&[][..], |gpu| &gpu.instances);
        let has_process_list = gpu.is_some_and(|gpu| gpu.processes.is_some());
        if instance.is_none() && instances.is_empty() {
            let figures = gpu.map(|gpu| &gpu.figures);
            return Self { instance, size: 1.0, is_partition: false, has_process_list, figures };
        }
        let found = instances.iter().find(|mig| instance.is_some() && mig.gpu_instance == instance);
        let figures = found.map(|mig| &mig.figures);
        let size =
            || Some(figures?.get(Figure::MemoryTotal)? / gpu?.figures.get(Figure::MemoryTotal)?);
        Self {
            instance,
            size: size().unwrap_or(SMALLEST_INSTANCE),
            is_partition: true,
            has_process_list,
            figures,
        }
    }

    fn get(&self, figure: Figure) -> Option<f64> {
        self.figures?.get(figure)
    }
}

/// Divides the part's utilization by NVML's figures for each process, else by launches, else evenly.
fn apportion_utilization(gpu: &Device, part: &PartReading, holders: &mut [&mut HeldGpu]) {
    let listed = gpu
        .processes
        .iter()
        .flatten()
        .filter(|process| gpu.gpu_instance_of(process) == part.instance);
    let strangers = listed.filter(|process| process.info.is_none());
    let of_strangers: f64 = strangers.filter_map(|process| process.utilization).sum();

    let polled = || holders.iter().map(|holder| &holder.claim).filter(|claim| claim.was_polled);
    let by_nvml = polled().map(|claim| claim.utilization).sum::<Option<f64>>();
    let by_nvml = by_nvml.map(|sum| sum + of_strangers);
    let launches: u64 = polled().map(|claim| claim.activity.launches).sum();
    let users = polled().count();
    let utilization = part.get(Figure::Utilization).or(part.get(Figure::EngineActivity));
    let utilization = utilization.or(by_nvml.map(|sum| sum.min(1.0)));
    for holder in holders {
        let claim = &holder.claim;
        if claim.was_polled {
            let share = match (claim.utilization, by_nvml) {
                (Some(own), Some(sum)) if sum > 0.0 => own / sum,
                _ if launches > 0 => claim.activity.launches as f64 / launches as f64,
                _ => 1.0 / users as f64,
            };
            holder.figures.is_estimate |= of_strangers > 0.0;
            holder.note_poll(gpu.read_at.as_secs_f64(), utilization.map(|ratio| ratio * share));
        }
    }
}

fn count_round(part: &PartReading, holders: &mut [&mut HeldGpu]) {
    let claims = holders.iter().map(|holder| GpuClaim {
        held: &holder.claim.held,
        used: &holder.claim.used,
        busy_ratio: holder.busy_ratio().unwrap_or(0.0),
    });
    let shares = divide(&claims.collect::<Vec<_>>());
    for (holder, share) in holders.iter_mut().zip(shares) {
        if holder.claim.held.is_empty() {
            continue;
        }
        holder.add(share, part.size);
        if !holder.has_had_process {
            let busy_seconds = &mut holder.figures.busy_seconds;
            if holder.claim.activity.may_have_process {
                busy_seconds.take_if(|seconds| *seconds == 0.0);
            } else if part.has_process_list {
                busy_seconds.get_or_insert(0.0);
            }
        }
        let is_measured = share.shared_seconds == 0.0 && holder.figures.busy_seconds.is_some();
        let figures = &mut holder.figures;
        figures.is_estimate |= part.is_partition;
        let total_bytes = part.get(Figure::MemoryTotal).map(|bytes| bytes as u64);
        figures.total_memory_bytes = total_bytes.or(figures.total_memory_bytes);
        if is_measured && let Some(sm_activity) = part.get(Figure::SmActivity) {
            let seconds = share.held_seconds * part.size;
            figures.activity_seconds += seconds;
            *figures.sm_active_seconds.get_or_insert(0.0) += sm_activity * seconds;
            if let Some(tensor_activity) = part.get(Figure::TensorActivity) {
                *figures.tensor_active_seconds.get_or_insert(0.0) += tensor_activity * seconds;
            }
        }
    }
}

/// Nothing is known of GPUs that cannot be told, so each job pays for them in full.
pub fn settle_unknown(holder: &mut HeldGpu) {
    holder.merge_claim(0.0);
    let claim = GpuClaim { held: &holder.claim.held, used: &[], busy_ratio: 0.0 };
    let share = divide(&[claim])[0];
    holder.add(share, holder.claim.unknown_gpus as f64);
    holder.figures.is_estimate = true;
    holder.unpriced = Default::default();
}
