// The keys that the page adds to the browser's own Tab, Enter and Space.

import { choices, choose } from "./choices.js";
import { closeDetail } from "./links.js";

/** The first control of each row in the table of jobs. */
const ROW_CONTROLS = "#jobs .name :is(button, a)";

export function onKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const filter = document.getElementById("filter");
  const row = event.target.closest("#jobs tbody tr");
  if (event.key === "Escape" && choices.pid !== null) closeDetail();
  else if (event.key === "Escape" && event.target === filter) choose({ filter: "" });
  else if (event.key === "/" && event.target !== filter) filter?.focus();
  else if (event.key === "ArrowDown" && event.target === filter) rowControls()[0]?.focus();
  else if (row && event.key.startsWith("Arrow") && !event.shiftKey) moveFrom(row, event.key);
  else return;
  event.preventDefault();
}

const rowControls = () => [...document.querySelectorAll(ROW_CONTROLS)];

function moveFrom(row, key) {
  const controls = rowControls();
  const index = controls.findIndex((control) => row.contains(control));
  const toggle = row.parentElement.querySelector("[aria-expanded]");
  const isOpen = toggle.getAttribute("aria-expanded") === "true";
  if (key === "ArrowDown") controls[index + 1]?.focus();
  if (key === "ArrowUp") controls[index - 1]?.focus();
  if (key === "ArrowRight" && !isOpen) toggle.click();
  if (key === "ArrowLeft" && isOpen) {
    toggle.focus();
    toggle.click();
  }
}
