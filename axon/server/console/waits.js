// What a run waits for, and how far its batch has got.

import { clock, fill, h, table } from "./dom.js";
import { cost, duration, joined } from "./format.js";

const MOST_FAILURES = 20;
const SUBJECTS = {
  approval: (name) => ["approval of ", h("code", name)],
  question: (name) => `an answer to “${name}”`,
  event: (name) => ["the event ", h("code", name)],
  timer: () => "a timer",
  thread: () => "its thread, in which another run is parked",
};

export function waitedFor({ kind, name, due_ms }) {
  return [SUBJECTS[kind](name), due_ms && [", until ", clock(due_ms)]];
}

/** The first of a run's waits, as one line. */
export function firstWait(waits) {
  if (!waits?.length) return null;
  return h("span.aside", "Waits for ", waitedFor(waits[0]), waits.length > 1 && ", and more");
}

/** A batch's bar and counts. The time left means something only while its run is running. */
export function progressBar({ name, total, done, failed, cost_usd, seconds_left }, state) {
  const share = (count) => ({ style: { "--share": count / Math.max(total, 1) } });
  const range = { "aria-valuemax": total, "aria-valuenow": done + failed };
  const words = [
    `${done.toLocaleString()} of ${total.toLocaleString()} done`,
    failed && `${failed.toLocaleString()} failed`,
    cost({ cost_usd }),
    state === "running" && seconds_left && `${duration(seconds_left * 1000)} left`,
  ];
  return h(
    "span.progress",
    h(
      "span.meter",
      { role: "progressbar", "aria-label": name, ...range },
      h("span.done", share(done)),
      h("span.failed", share(failed)),
    ),
    h("span.aside", joined(...words)),
  );
}

/** The items of a run's batches that have failed, gathered from its `batch:progress` entries. */
export class FailedItems {
  element = h("div");
  #byBatch = new Map();

  add({ batch, failures, starts_over }) {
    if (starts_over || !this.#byBatch.has(batch)) this.#byBatch.set(batch, []);
    const known = this.#byBatch.get(batch);
    for (const failure of failures) known.push(failure);
    if (starts_over || failures.length) this.#draw();
  }

  #draw() {
    const all = [...this.#byBatch.values()].flat();
    const rows = all.slice(0, MOST_FAILURES).map(({ item, error }) => [h("code", item), error]);
    const rest = all.length - rows.length;
    fill(
      this.element,
      rows.length > 0 && table(["Failed item", "Error"], rows),
      rest > 0 && h("p.note", `And ${rest.toLocaleString()} more. `, h("code", "axon trace --failed"), " lists them."),
    );
  }
}
