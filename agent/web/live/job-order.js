// Decides which jobs and processes the table shows, and in what order.

import { choices, DEFAULT_SORT } from "./choices.js";
import { COLUMNS } from "./columns.js";
import { words } from "./format.js";

/** This puts "worker2" before "worker10". */
const NATURAL = new Intl.Collator(undefined, { numeric: true });
/** A filter is a list of words, but "gpu 3" and "rank 3" each count as one. */
const TERM = /\b(?:gpu|npu|rank|job) \d\S*|\S+/g;
const NUMBERED_TERM = /^(?:gpu|npu|rank) \d+$/;

/** The order in which the rows were last shown, by a job's key or a process's pid. */
let shown = { sorting: "", positions: new Map() };

export function sortColumn() {
  const find = (key) => COLUMNS.find((column) => column.key === key);
  return find(choices.sort) ?? find(DEFAULT_SORT);
}

/** Figures start with the largest, and all else with the smallest. */
export const isDescending = () => Boolean(sortColumn().isFigure) !== choices.isReversed;

/**
 * Returns `groups`. Each has a job, whether it `isOpen`, and the `processes` to show under it. With
 * `shouldHold`, the rows keep their last order, and `isHeld` tells if that is out of date.
 */
export function arrange(jobs, shouldHold) {
  const sorting = `${choices.sort} ${choices.isReversed} ${choices.filter}`;
  const holds = shouldHold && sorting === shown.sorting;
  const position = (key) => shown.positions.get(key) ?? shown.positions.size;
  let isHeld = false;
  const hold = (sorted, keyOf) => {
    if (!holds) return sorted;
    const held = sorted.toSorted((a, b) => position(keyOf(a)) - position(keyOf(b)));
    isHeld ||= held.some((item, index) => item !== sorted[index]);
    return held;
  };

  const compare = comparison(sortColumn(), isDescending());
  const sorted = filtered(jobs).sort(
    (a, b) => compare(a.job, b.job) || NATURAL.compare(a.job.name, b.job.name),
  );
  const groups = hold(sorted, ({ job }) => job.key).map(({ job, matching }) => {
    // Until the reader chooses, a job is open if one of its ranks stands out.
    const standsOut = job.held_up_by_pid != null || matching.length < job.processes.length;
    const isOpen = choices.jobIsOpen.get(job.key) ?? standsOut;
    // Processes that compare as equal keep the agent's order.
    const processes = isOpen ? hold(matching.toSorted(compare), ({ pid }) => pid) : [];
    return { job, isOpen, processes };
  });
  const keys = groups.flatMap(({ job, processes }) => [
    job.key,
    ...processes.map(({ pid }) => pid),
  ]);
  shown = { sorting, positions: new Map(keys.map((key, index) => [key, index])) };
  return { groups, isHeld };
}

/** A value that is not known comes last in both directions. */
function comparison(column, isDescending) {
  return (first, second) => {
    const [a, b] = [column.value(first), column.value(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    const order = typeof a === "string" ? NATURAL.compare(a, b) : a - b;
    return isDescending ? -order : order;
  };
}

/** Returns the jobs that the filter leaves, each with its `matching` processes. */
function filtered(jobs) {
  const tests = choices.filter.toLowerCase().replace(/\s+/g, " ").match(TERM)?.map(testFor);
  if (!tests) return jobs.map((job) => ({ job, matching: job.processes }));
  const group = (job) => {
    const matches = (process) => {
      const text = searchText(job, process);
      return tests.every((test) => test(text));
    };
    return { job, matching: job.processes.filter(matches) };
  };
  return jobs.map(group).filter(({ matching }) => matching.length > 0);
}

/** A term may be a part of a word, but "rank 1" must not find rank 10. */
function testFor(term) {
  if (!NUMBERED_TERM.test(term)) return (text) => text.includes(term);
  const pattern = new RegExp(`${term}(?!\\d)`);
  return (text) => pattern.test(text);
}

function searchText(job, process) {
  const { pid, comm, user, rank, state, devices, labels } = process;
  const kinds = [job, process].map((row) => words(row.worst_finding?.kind ?? ""));
  const texts = [job.name, pid, comm, user, rank == null ? "" : `rank ${rank}`, words(state)];
  return [...texts, ...kinds, ...devices, ...Object.values(labels)].join("\n").toLowerCase();
}
