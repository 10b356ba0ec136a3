// Adds to the agent's overview what only two overviews in a row can give: rates and history.
// The agent's own fields are in snake_case, and those that are added here are in camelCase.

export const HISTORY_SECONDS = 120;
/** A rate over a longer time, as after the tab was hidden, would pass for a current one. */
const MAX_RATE_SECONDS = 30;

/** Completes `overview` and returns it. `previous` is the last result, if there is one. */
export function withRates(overview, previous) {
  const now = overview.timestamp_seconds;
  const seconds = now - previous?.timestamp_seconds;
  const rate = (before, after) => {
    const isKnown = before != null && after != null && after >= before;
    return isKnown && seconds > 0 && seconds <= MAX_RATE_SECONDS
      ? (after - before) / seconds
      : null;
  };

  overview.processByPid = new Map(overview.processes.map((process) => [process.pid, process]));
  overview.jobByKey = new Map(overview.jobs.map((job) => [job.key, job]));
  for (const process of overview.processes) {
    const samePid = previous?.processByPid.get(process.pid);
    const before = samePid?.comm === process.comm ? samePid : undefined;
    addProcessRates(process, before, rate);
    const point = { time: now, launchRate: process.launchRate, memory: process.memory_bytes };
    process.history = extended(before?.history, point);
  }
  for (const job of overview.jobs) addJobRates(job, overview.processByPid);
  for (const device of overview.devices) {
    const before = previous?.devices.find((other) => other.name === device.name);
    const { memory_used_bytes: used, memory_total_bytes: total } = device;
    const full = used != null && total ? used / total : null;
    device.history = extended(before?.history, { time: now, busy: device.utilization_ratio, full });
  }
  return overview;
}

function addProcessRates(process, before, rate) {
  const waiting = rate(before?.wait_seconds, process.wait_seconds);
  // A job has this field from the agent. With it, the table can treat both alike.
  process.memory_bytes = process.memory_used_bytes ?? process.allocated_bytes;
  process.launchRate = rate(before?.launches, process.launches);
  process.copyRate = rate(before?.copied_bytes, process.copied_bytes);
  // Several threads can wait at once.
  process.waitRatio = waiting && Math.min(waiting, 1);
  process.hasEstimates = process.sampled_seconds > (before?.sampled_seconds ?? 0);
  process.kernelRate = kernelRates(before?.kernels, rate);
}

/** Only an open detail shows its kernels' rates, so they are worked out when it asks. */
function kernelRates(earlierKernels, rate) {
  return ({ name, launches }) =>
    rate(earlierKernels?.find((kernel) => kernel.name === name)?.launches, launches);
}

function addJobRates(job, processByPid) {
  job.processes = job.pids.map((pid) => processByPid.get(pid)).filter(Boolean);
  // A sum that left out a process would pass for the whole job's, so it is not known.
  const sum = (field) => {
    const values = job.pids.map((pid) => processByPid.get(pid)?.[field]);
    const isKnown = values.length > 0 && values.every((value) => value != null);
    return isKnown ? values.reduce((total, value) => total + value) : null;
  };
  const waiting = sum("waitRatio");
  job.launchRate = sum("launchRate");
  job.copyRate = sum("copyRate");
  job.waitRatio = waiting && waiting / job.pids.length;
  job.hasEstimates = job.processes.some((process) => process.hasEstimates);
}

function extended(history = [], point) {
  // The host's clock can be set back.
  if (history.at(-1)?.time >= point.time) return [point];
  history.push(point);
  while (history[0].time < point.time - HISTORY_SECONDS) history.shift();
  return history;
}
