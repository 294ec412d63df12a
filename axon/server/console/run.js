// One run: its totals, its waterfall and what it said.

import { follow, get, isUnfinished, post } from "./api.js";
import {
  ago,
  block,
  brief,
  button,
  cost,
  duration,
  facts,
  fill,
  h,
  header,
  icon,
  link,
  status,
  toast,
  tokens,
} from "./dom.js";
import { Transcript } from "./transcript.js";
import { progressBar, waitedFor } from "./waits.js";

const ROWS = 300;
const LONGEST_IDLE = 0.15; // Of the time worked. A wait of days would leave nothing else to see.

const flatten = (span, depth = 0) => [
  { ...span, depth },
  ...span.children.flatMap((child) => flatten(child, depth + 1)),
];

/** From a time to a share of the width, with the time parked squeezed. */
function scale(spans) {
  const [root] = spans;
  const parks = root.parks.map(([from, to]) => [from, to ?? from]);
  const end = root.ended_ms ?? Date.now();
  const worked = end - root.started_ms - parks.reduce((sum, [from, to]) => sum + to - from, 0);
  const kept = (from, to) => Math.min(to - from, Math.max(worked * LONGEST_IDLE, 1)) / Math.max(to - from, 1);
  const squeezed = (ms) =>
    parks.reduce(
      (at, [from, to]) => at - Math.max(Math.min(ms, to) - from, 0) * (1 - kept(from, to)),
      ms - root.started_ms,
    );
  return (ms) => Math.min(Math.max(squeezed(ms) / Math.max(squeezed(end), 1), 0), 1);
}

function waterfall(spans, opened) {
  const share = scale(spans);
  const place = (from, to) => ({ style: { "--from": share(from), "--to": share(to) } });
  const row = (span) => {
    const isOpen = isUnfinished(span) && !span.ended_ms;
    const end = isOpen ? Date.now() : (span.ended_ms ?? span.started_ms + (span.duration_ms ?? 0));
    const body = h(".detail");
    const ontoggle = ({ target }) => {
      opened[target.open ? "add" : "delete"](span.id);
      const used =
        span.usage &&
        tokens(span.usage) &&
        `${span.usage.input_tokens} in, ${span.usage.output_tokens} out, ${span.usage.cache_read_tokens} cached` +
          (span.usage.reasoning_tokens ? `, ${span.usage.reasoning_tokens} reasoning` : "");
      const parts = [
        ["Arguments", span.args],
        ["Result", span.result],
        ["Note", span.note],
        ["Traceback", span.traceback],
      ];
      const started = `${duration(span.started_ms - spans[0].started_ms)} in`;
      fill(
        body,
        facts([
          ["Status", status(span.status)],
          ["Started", started],
          ["Tokens", used],
        ]),
        parts.map(([title, value]) => brief(value) && [h("h3", title), block(value)]),
      );
    };
    const parks = spans[0].parks.filter(([from, to]) => to && from >= span.started_ms && to <= end);
    const summary = h(
      "summary",
      { "data-id": span.id },
      h("span.step", { style: { "--depth": span.depth } }, h("span.kind", span.kind), h("code", span.name)),
      h(
        "span.track",
        h("span.span", place(span.started_ms, end)),
        parks.map(([from, to]) => h("span.park", { ...place(from, to), title: `Parked for ${duration(to - from)}` })),
      ),
      h("span.figure.time", span.status === "succeeded" ? duration(span.duration_ms) : status(span.status)),
      h("span.figure", tokens(span.usage)),
      h("span.figure.cost", cost(span.usage)),
    );
    return h(
      "details",
      { "data-kind": span.kind, "data-state": span.status, open: opened.has(span.id), ontoggle },
      summary,
      body,
    );
  };
  const titles = h(
    ".titles",
    h("span", "Step"),
    h("span.track"),
    h("span.figure", "Time"),
    h("span.figure", "Tokens"),
    h("span.figure.cost", "Cost"),
  );
  return h(".waterfall", titles, spans.slice(0, opened.most).map(row));
}

const waitRow = (wait) => h("li", waitedFor(wait));

export async function run({ id, signal }) {
  const [top, chart, actions] = [h("div"), h("div"), h(".actions")];
  const transcript = new Transcript({ most: 600 });
  const opened = Object.assign(new Set(), { most: ROWS });
  let root,
    timer,
    took = 0;

  async function draw() {
    const began = performance.now();
    const path = `runs/${encodeURIComponent(id)}`;
    const [trace, { waits, progress }] = await Promise.all([get(`${path}/trace`, {}, signal), get(path, {}, signal)]);
    root = trace;
    const spans = flatten(root);
    const spent =
      root.usage && root.ended_ms
        ? root.usage
        : spans.filter((span) => span.kind === "model" && span.usage).reduce(add, null);
    const price = spent?.cost_usd === null ? "unknown" : cost(spent) || "$0";
    const parked = root.parks.reduce((sum, [from, to]) => sum + (to ?? Date.now()) - from, 0);
    const calls = spans.filter((span) => span.kind === "call").length;
    fill(
      top,
      facts([
        ["Status", status(root.status)],
        ["Started", ago(root.started_ms)],
        ["Time", duration(root.ended_ms ? root.duration_ms : Date.now() - root.started_ms - parked)],
        ["Parked", parked && duration(parked)],
        ["Tool calls", `${calls}`],
        ["Tokens", tokens(spent) || "0"],
        ["Cost", price],
      ]),
      waits?.length ? [h("h2.section", "Waits for"), h("ul.waits", waits.map(waitRow))] : null,
      progress && [h("h2.section", "Batch ", h("code", progress.name)), progressBar(progress, root.status)],
    );
    const more = button(
      "",
      `Show more (${(spans.length - opened.most).toLocaleString()})`,
      () => ((opened.most += 3 * ROWS), draw()),
    );
    const focused = document.activeElement?.dataset.id;
    fill(chart, waterfall(spans, opened), spans.length > opened.most && h(".more", more));
    if (focused) chart.querySelector(`[data-id="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
    cancel.hidden = !isUnfinished(root);
    [timer, took] = [null, performance.now() - began];
  }

  const cancel = button("", "Cancel run", () =>
    post(`runs/${id}/cancel`).then(() => dispatchEvent(new Event("axon:decided"))),
  );
  await draw();
  fill(actions, cancel, h("a.button", { href: link("chat", root.thread_id) }, "Thread"));
  follow(
    id,
    (batch) => {
      if (!batch.length) transcript.restart();
      batch.forEach((entry) => transcript.add(entry));
      if (batch.some(({ type }) => !type.endsWith(":delta")))
        timer ??= setTimeout(() => draw().catch(toast), 300 + 5 * took);
    },
    signal,
  ).catch(toast);
  const back = h("a.back", { href: link("runs"), "aria-label": "All runs" }, icon("back"));
  const bar = header([h("span.dim", `${root.kind} `), root.name], actions);
  bar.prepend(back);
  return [bar, h(".scroller", h(".page", top, chart, h("h2.section", "Transcript"), transcript.element))];
}

function add(sum, { usage }) {
  const total = (key) => (sum?.[key] === null || usage[key] === null ? null : (sum?.[key] ?? 0) + usage[key]);
  return Object.fromEntries(Object.keys(usage).map((key) => [key, total(key)]));
}
