// What a run waits for, and how far its batch has got.

import { clock, h } from "./dom.js";
import { cost, duration, joined } from "./format.js";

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
