// One run: how it stands, its totals, its waterfall and what it said.

import { announceChange, follow, get, isUnfinished } from "./api.js";
import { block, button, clock, facts, fill, h, itemHeader, link, page, runStatus, toast } from "./dom.js";
import { duration, price, tokens } from "./format.js";
import { showResume } from "./resume.js";
import { cancel } from "./sending.js";
import { isDelta, Transcript } from "./transcript.js";
import { FailedItems, progressBar, waitedFor } from "./waits.js";
import { flatten, Waterfall } from "./waterfall.js";

const TRANSCRIPT_ROWS = 600;
const SOON_MS = 300;

/** A run that goes on has no total yet, so its model requests are added up. */
function usageOf(spans) {
  const [root] = spans;
  if (root.ended_ms) return root.usage;
  const used = spans.filter(({ kind, usage }) => kind === "model" && usage).map(({ usage }) => usage);
  const total = (key) =>
    used.some((usage) => usage[key] === null) ? null : used.reduce((sum, usage) => sum + usage[key], 0);
  return { input_tokens: total("input_tokens"), output_tokens: total("output_tokens"), cost_usd: total("cost_usd") };
}

function totals(spans, summary) {
  const [root] = spans;
  const usage = usageOf(spans);
  const now = isUnfinished(root) ? Date.now() : root.ended_ms;
  const parked = root.parks.reduce((sum, [from, to]) => sum + (to ?? now) - from, 0);
  return facts([
    ["Status", runStatus(summary)],
    ["Started", clock(root.started_ms)],
    ["Time", duration(root.ended_ms ? root.duration_ms : Date.now() - root.started_ms - parked)],
    ["Parked", parked && duration(parked)],
    ["Tool calls", spans.filter(({ kind }) => kind === "call").length.toLocaleString()],
    ["Tokens", tokens(usage) || "0"],
    ["Cost", price(usage)],
  ]);
}

/** Why it has failed, with the traceback of the call that raised that error, if one did. */
function failure(spans, error) {
  if (!error) return null;
  const traceback = spans.findLast((span) => span.traceback && error.includes(span.note))?.traceback;
  return h(".stack.why", h("p.failure", error), traceback && h("details", h("summary", "Traceback"), block(traceback)));
}

function standing({ waits, progress, status }) {
  return [
    waits?.length > 0 && [
      h("h2.section", "Waits for"),
      h(
        "ul.waits",
        waits.map((wait) => h("li", waitedFor(wait))),
      ),
    ],
    progress && [h("h2.section", "Batch ", h("code", progress.name)), progressBar(progress, status)],
  ];
}

export async function run({ id, signal }) {
  const path = `runs/${encodeURIComponent(id)}`;
  const why = h("div");
  const top = h("div");
  const failedItems = new FailedItems();
  const waterfall = new Waterfall();
  const transcript = new Transcript({ most: TRANSCRIPT_ROWS });
  const cancelButton = button("", "Cancel run", stop);
  const resumeButton = button("", "Resume…", () => showResume(id, { hasSucceeded }));
  let shownError;
  let hasSucceeded = false;
  let drawMs = 0;
  let timer = null;

  async function draw() {
    const began = performance.now();
    const [root, summary] = await Promise.all([get(`${path}/trace`, {}, signal), get(path, {}, signal)]);
    const spans = flatten(root);
    const hasEnded = !isUnfinished(summary);
    const error = hasEnded ? summary.error : null;
    if (error !== shownError) fill(why, failure(spans, error));
    shownError = error;
    fill(top, totals(spans, summary), standing(summary));
    waterfall.show(spans);
    cancelButton.hidden = hasEnded || Boolean(summary.stopping);
    hasSucceeded = summary.status === "succeeded";
    resumeButton.hidden = !hasEnded || (hasSucceeded && !summary.progress?.failed);
    drawMs = performance.now() - began;
    return root;
  }

  /** The longer a drawing takes, the longer the next is put off. */
  function drawSoon() {
    timer ??= setTimeout(
      () => {
        timer = null;
        draw().catch((error) => error.isUnreachable || toast(error));
      },
      SOON_MS + 5 * drawMs,
    );
  }

  /** The server answers once the run has stopped. Until then, the page shows that it is stopping. */
  async function stop() {
    drawSoon();
    await cancel(id);
    announceChange();
  }

  function receive(batch) {
    if (!batch.length) transcript.restart(id);
    for (const entry of batch) {
      transcript.add(entry);
      if (entry.type === "batch:progress") failedItems.add(entry.payload);
    }
    if (!batch.every(isDelta)) drawSoon();
  }

  const root = await draw();
  follow(id, receive, signal, { pastEnd: true }).catch(toast);
  addEventListener("axon:reconnected", drawSoon, { signal });
  const actions = h(
    ".actions",
    cancelButton,
    resumeButton,
    h("a.button", { href: link("chat", root.thread_id) }, "Thread"),
  );
  return [
    itemHeader("runs", [h("span.dim", `${root.kind} `), root.name], actions),
    page(why, top, failedItems.element, waterfall.element, h("h2.section", "Transcript"), transcript.element),
  ];
}
