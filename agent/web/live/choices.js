// What the reader has chosen to see. The filter, the order and the open process are kept in the
// page's address, so that a link shares them. The browser keeps the theme and the open jobs.

const MAX_REMEMBERED_JOBS = 2000;
export const DEFAULT_SORT = "state";

const query = new URLSearchParams(location.search);

export const choices = {
  filter: query.get("filter") ?? "",
  /** The key of a column. */
  sort: query.get("sort") ?? DEFAULT_SORT,
  isReversed: query.has("reverse"),
  /** The process whose detail is open, or null. */
  pid: pidInAddress(),
  /** "system", "light" or "dark". */
  theme: load("localStorage", "theme") ?? "system",
  /** Whether a job is open, by its key. It has only the jobs that the reader has opened or closed. */
  jobIsOpen: new Map(load("sessionStorage", "jobs")),
  showsAllFindings: false,
};

let listener = () => {};

export function onChoice(callback) {
  listener = callback;
}

/** Changes some choices, and has the page drawn before it returns. */
export function choose(changes) {
  Object.assign(choices, changes);
  listener();
  if ("theme" in changes) save("localStorage", "theme", choices.theme);
  if ("jobIsOpen" in changes) save("sessionStorage", "jobs", [...choices.jobIsOpen]);
  history.replaceState(history.state, "", address());
}

export function setJobsOpen(keys, isOpen) {
  choose({ jobIsOpen: withJobsOpen(keys, isOpen) });
}

/** The job is open already, so this draws nothing, which could move a row under a click. */
export function keepJobOpen(key) {
  choices.jobIsOpen = withJobsOpen([key], true);
}

function withJobsOpen(keys, isOpen) {
  const entries = [...choices.jobIsOpen, ...keys.map((key) => [key, isOpen])];
  return new Map(entries.slice(-MAX_REMEMBERED_JOBS));
}

/** Lets the browser's Back button close a detail. All details share one entry in its history. */
export function addHistoryEntryForDetail() {
  if (pidInAddress() !== null || history.state?.isForDetail) return;
  history.pushState({ isForDetail: true }, "");
}

export function pidInAddress() {
  return /^#\d+$/.test(location.hash) ? Number(location.hash.slice(1)) : null;
}

function address() {
  const url = new URL(location.pathname, document.baseURI);
  if (choices.filter) url.searchParams.set("filter", choices.filter);
  if (choices.sort !== DEFAULT_SORT) url.searchParams.set("sort", choices.sort);
  if (choices.isReversed) url.searchParams.set("reverse", "1");
  url.hash = choices.pid ?? "";
  return url;
}

// A browser may forbid storage, and then even naming it throws. The page works without it.
function load(storage, name) {
  try {
    return JSON.parse(window[storage].getItem(`warpwatch.${name}`));
  } catch {
    return null;
  }
}

function save(storage, name, value) {
  try {
    window[storage].setItem(`warpwatch.${name}`, JSON.stringify(value));
  } catch {
    // The choice then lasts until the page is reloaded.
  }
}
