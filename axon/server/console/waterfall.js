// A run's spans, each with a bar for its time.

import { isUnfinished } from "./api.js";
import { block, button, facts, fill, h, status } from "./dom.js";
import { brief, cost, duration, tokens } from "./format.js";

const FIRST_ROWS = 300;
const MORE_ROWS = 900;
const LONGEST_IDLE = 0.15; // Of the time worked. A wait of days would leave nothing else to see.

/** A tree of spans as a list, each with its depth. */
export const flatten = (span, depth = 0) => [
  { ...span, depth },
  ...span.children.flatMap((child) => flatten(child, depth + 1)),
];

/** A function from a time to a share of the width, with the time parked squeezed. */
function scale(root) {
  const parks = root.parks.map(([from, to]) => [from, to ?? from]);
  const end = root.ended_ms ?? Date.now();
  const worked = end - root.started_ms - parks.reduce((sum, [from, to]) => sum + to - from, 0);
  const longest = Math.max(worked * LONGEST_IDLE, 1);

  function squeezed(ms) {
    let at = ms - root.started_ms;
    for (const [from, to] of parks) {
      const passed = Math.max(Math.min(ms, to) - from, 0);
      const kept = Math.min(to - from, longest) / Math.max(to - from, 1);
      at -= passed * (1 - kept);
    }
    return at;
  }

  const whole = Math.max(squeezed(end), 1);
  return (ms) => Math.min(Math.max(squeezed(ms) / whole, 0), 1);
}

function tokensInDetail(usage) {
  if (!tokens(usage)) return null;
  const reasoning = usage.reasoning_tokens ? `, ${usage.reasoning_tokens} reasoning` : "";
  return `${usage.input_tokens} in, ${usage.output_tokens} out, ${usage.cache_read_tokens} cached${reasoning}`;
}

function details(span, root) {
  const parts = { Arguments: span.args, Result: span.result, Note: span.note, Traceback: span.traceback };
  return [
    facts([
      ["Status", status(span.status)],
      ["Started", `${duration(span.started_ms - root.started_ms)} in`],
      ["Tokens", tokensInDetail(span.usage)],
    ]),
    Object.entries(parts).map(([title, value]) => brief(value) && [h("h3", title), block(value)]),
  ];
}

function track(span, root, share) {
  const isOpen = isUnfinished(span) && !span.ended_ms;
  const end = isOpen ? Date.now() : (span.ended_ms ?? span.started_ms + (span.duration_ms ?? 0));
  const place = (from, to) => ({ "--from": share(from), "--to": share(to) });
  const parks = root.parks.filter(([from, to]) => to && from >= span.started_ms && to <= end);
  return h(
    "span.track",
    h("span.span", { style: place(span.started_ms, end) }),
    parks.map(([from, to]) => h("span.park", { style: place(from, to), title: `Parked for ${duration(to - from)}` })),
  );
}

export class Waterfall {
  element = h("div");
  #opened = new Set();
  #most = FIRST_ROWS;

  /** Draws it again. The rows that were open stay so, and the focus stays. */
  show(spans) {
    const [root] = spans;
    const share = scale(root);
    const focused = document.activeElement?.dataset.id;
    const figures = [h("span.figure", "Time"), h("span.figure", "Tokens"), h("span.figure.cost", "Cost")];
    const titles = h(".titles", h("span", "Step"), h("span.track"), figures);
    const rows = spans.slice(0, this.#most).map((span) => this.#row(span, root, share));
    const hidden = spans.length - rows.length;
    const showMore = () => {
      this.#most += MORE_ROWS;
      this.show(spans);
    };
    const more = hidden > 0 && h(".more", button("", `Show more (${hidden.toLocaleString()})`, showMore));
    fill(this.element, h(".waterfall", titles, rows), more);
    if (focused) this.element.querySelector(`[data-id="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }

  #row(span, root, share) {
    const body = h(".detail");
    const ontoggle = ({ target }) => {
      if (target.open) this.#opened.add(span.id);
      else this.#opened.delete(span.id);
      fill(body, details(span, root));
    };
    const summary = h(
      "summary",
      { "data-id": span.id },
      h("span.step", { style: { "--depth": span.depth } }, h("span.kind", span.kind), h("code", span.name)),
      track(span, root, share),
      h("span.figure.time", span.status === "succeeded" ? duration(span.duration_ms) : status(span.status)),
      h("span.figure", tokens(span.usage)),
      h("span.figure.cost", cost(span.usage)),
    );
    const open = this.#opened.has(span.id);
    return h("details", { "data-kind": span.kind, "data-state": span.status, open, ontoggle }, summary, body);
  }
}
