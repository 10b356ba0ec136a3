// Keeps a refresh from disturbing the reader: their focus, their selection and their click.
// Preact updates elements in place, which does most of that. This file covers the rest.

/** A browser can miss a button's release, so a press may delay only this many refreshes. */
const MAX_DELAYED_REFRESHES = 3;
let delayedRefreshes = 0;

/** A click is lost if its target moves between the press and the release. */
export function shouldWaitForClick() {
  const isPressed = document.querySelector("a:active, button:active, summary:active");
  delayedRefreshes = isPressed ? delayedRefreshes + 1 : 0;
  return delayedRefreshes > 0 && delayedRefreshes <= MAX_DELAYED_REFRESHES;
}

/** Whether the reader aims at a row of this table, or has selected text in more than one row. */
export function isUsingRows(table) {
  if (!table) return false;
  // On a touch screen, an element stays hovered long after a tap.
  if (matchMedia("(hover: hover)").matches && table.querySelector("tbody:hover")) return true;
  const selection = getSelection();
  if (selection.isCollapsed || !selection.containsNode(table, true)) return false;
  const rowOf = (node) => (node.closest ? node : node.parentElement).closest("tr");
  return rowOf(selection.anchorNode) !== rowOf(selection.focusNode);
}

/** Returns the elements that can take the focus if `element` leaves the page, the best first. */
export function heirsOfFocus(element) {
  if (!element) return [];
  const containers = [element.closest(".card[tabindex]"), element.closest("section")];
  const row = element.closest("#jobs tbody tr");
  if (!row) return containers;
  const jobs = [...row.closest("table").querySelectorAll("[aria-expanded]")];
  const own = jobs.findIndex((button) => row.parentElement.contains(button));
  const nearestJobs = [...jobs.slice(own), ...jobs.slice(0, own).reverse()];
  return [row.querySelector(".name :is(button, a)"), ...nearestJobs, ...containers];
}

/** Runs `update`, and gives back the focus and the selection if it has taken them away. */
export function keepingFocusAndSelection(update) {
  const focused = document.activeElement;
  const heirs = heirsOfFocus(focused);
  const selection = getSelection();
  const before = selection.isCollapsed ? [] : endsOf(selection);
  update();
  // Some browsers cannot move a row without taking it out of the page for a moment.
  if (document.activeElement !== focused) {
    [focused, ...heirs].find((element) => element?.isConnected)?.focus({ preventScroll: true });
  }
  // Every browser drops the part of a selection that is in a moved row or in a changed text.
  if (before.length === 0 || !before.every((end) => end.node.isConnected)) return;
  const wanted = before.flatMap((end) => [end.node, offsetNow(end)]);
  const actual = endsOf(selection).flatMap((end) => [end.node, end.offset]);
  if (wanted.some((part, index) => part !== actual[index])) selection.setBaseAndExtent(...wanted);
}

function endsOf({ anchorNode, anchorOffset, focusNode, focusOffset }) {
  return [
    { node: anchorNode, offset: anchorOffset, text: anchorNode?.data },
    { node: focusNode, offset: focusOffset, text: focusNode?.data },
  ];
}

/** Follows one end of a selection when the text before it changes, as from "9 s" to "10 s". */
function offsetNow({ node, offset, text }) {
  if (text === undefined) return Math.min(offset, node.childNodes.length);
  const rest = text.slice(offset);
  if (offset > 0 && node.data.endsWith(rest)) return node.data.length - rest.length;
  return Math.min(offset, node.data.length);
}
