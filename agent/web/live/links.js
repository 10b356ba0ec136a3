// The links between the parts of the page. Each opens its target, brings it into view, and gives
// it the focus, so that the keyboard goes on from there.

import { addHistoryEntryForDetail, choices, choose, setJobsOpen } from "./choices.js";
import { words } from "./format.js";
import { html } from "./html.js";
import { heirsOfFocus } from "./steady.js";

/** The agent's keys may hold any character, and an id may hold no space. */
export const idOf = (kind, key) => `${kind}-${encodeURIComponent(key)}`;

/** The link that opened the detail, and the elements that get the focus back if it has gone. */
let opener = { link: null, heirs: [] };

export function goTo(id, block = "nearest") {
  const target = document.getElementById(id);
  target?.focus({ preventScroll: true });
  target?.scrollIntoView({ block });
}

export function openDetail(pid, link = null) {
  opener = { link, heirs: heirsOfFocus(link) };
  addHistoryEntryForDetail();
  choose({ pid });
  // The detail lies over the bottom of the window, where the link may have been.
  link?.scrollIntoView({ block: "nearest" });
  goTo("detail");
}

export function closeDetail() {
  const hadFocus = document.activeElement.matches("body, #detail, #detail *");
  const otherLink = document.querySelector(`a[href="#${choices.pid}"]`);
  const targets = [opener.link, otherLink, ...opener.heirs];
  choose({ pid: null });
  if (hadFocus) targets.find((target) => target?.isConnected)?.focus();
}

function goToFinding(key) {
  const id = idOf("finding", key);
  if (!document.getElementById(id)) choose({ showsAllFindings: true });
  document.getElementById(id)?.querySelector("details").setAttribute("open", "");
  goTo(id);
}

function goToJob(key) {
  const id = idOf("job", key);
  if (!document.getElementById(id)) choose({ filter: "" });
  setJobsOpen([key], true);
  goTo(id, "center");
}

export function processLink(pid, text) {
  const onClick = (event) => {
    // With one of these keys, the browser opens the link in another tab or window.
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openDetail(pid, event.currentTarget);
  };
  return html`<a href=${`#${pid}`} onClick=${onClick}>${text}</a>`;
}

/** `mark` is the `worst_finding` of a device, a job or a process, or a whole finding. */
export function findingLink(mark, text = words(mark.kind)) {
  const onClick = () => goToFinding(mark.key);
  return html`<button class="link toned ${mark.severity}" onClick=${onClick}>${text}</button>`;
}

export function jobLink(key, name) {
  return html`<button key=${key} class="link" onClick=${() => goToJob(key)}>${name}</button>`;
}

export function deviceLink(name) {
  const onClick = () => goTo(idOf("device", name));
  return html`<button key=${name} class="link" onClick=${onClick}>${name}</button>`;
}
