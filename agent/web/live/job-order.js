// Decides which jobs and processes the table shows, and in what order.

import { choices, DEFAULT_SORT } from "./choices.js";
import { COLUMNS } from "./columns.js";
import { words } from "./format.js";

/** This puts "worker2" before "worker10". */
const NATURAL = new Intl.Collator(undefined, { numeric: true });
/** A filter is a list of words, but "gpu 3" and "rank 3" each count as one. */
const TERM = /\b(?:gpu|npu|rank|job) \d\S*|\S+/g;

/** The order in which the jobs were last shown. */
let shown = { sorting: "", positions: new Map() };

export function sortColumn() {
  const find = (key) => COLUMNS.find((column) => column.key === key);
  return find(choices.sort) ?? find(DEFAULT_SORT);
}

/** Figures start with the largest, and all else with the smallest. */
export const isDescending = () => Boolean(sortColumn().isFigure) !== choices.isReversed;

/**
 * Returns `groups`, each with a job and those of its processes that match the filter. With
 * `shouldHold`, the jobs keep their last order, and `isHeld` tells if that is out of date.
 */
export function arrange(jobs, shouldHold) {
  const compare = comparison(sortColumn(), isDescending());
  const sorted = filtered(jobs).sort(
    (a, b) => compare(a.job, b.job) || NATURAL.compare(a.job.name, b.job.name),
  );
  const sorting = `${choices.sort} ${choices.isReversed} ${choices.filter}`;
  const position = ({ job }) => shown.positions.get(job.key) ?? shown.positions.size;
  const holds = shouldHold && sorting === shown.sorting;
  const groups = holds ? sorted.toSorted((a, b) => position(a) - position(b)) : sorted;
  shown = { sorting, positions: new Map(groups.map(({ job }, index) => [job.key, index])) };
  return { groups, isHeld: groups.some((group, index) => group !== sorted[index]) };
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

function filtered(jobs) {
  const terms = choices.filter.toLowerCase().replace(/\s+/g, " ").match(TERM);
  if (!terms) return jobs.map((job) => ({ job, processes: job.processes }));
  const group = (job) => {
    const matches = (process) => {
      const text = searchText(job, process);
      return terms.every((term) => text.includes(term));
    };
    return { job, processes: job.processes.filter(matches) };
  };
  return jobs.map(group).filter(({ processes }) => processes.length > 0);
}

function searchText(job, process) {
  const { pid, comm, user, rank, state, devices, labels } = process;
  const kinds = [job, process].map((row) => words(row.worst_finding?.kind ?? ""));
  const texts = [job.name, pid, comm, user, rank == null ? "" : `rank ${rank}`, words(state)];
  return [...texts, ...kinds, ...devices, ...Object.values(labels)].join("\n").toLowerCase();
}
