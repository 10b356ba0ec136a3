// The libraries that draw the page. A value in an `html` template becomes a text node or an
// attribute, and never markup. That keeps the names that tenants choose harmless.
//
// htm drops white space that has a line break in it, so a space there is written as ${" "}.

import htm from "../vendor/htm/htm.mjs";
import { h } from "../vendor/preact/preact.mjs";

export { render } from "../vendor/preact/preact.mjs";
export const html = htm.bind(h);

/** The agent's sentences have commands in backticks, which this shows as code. */
export function withCode(sentence) {
  return sentence.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));
}
