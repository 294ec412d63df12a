// Cost, runs and failures by day.

import { get } from "./api.js";
import { facts, h, header, link, page, table } from "./dom.js";
import { price } from "./format.js";
import { liveBody } from "./live.js";

const DAYS = 14;
const REFRESH_MS = 60_000;

const total = (days, key) => days.reduce((sum, day) => sum + day[key], 0);
const dayName = ({ since_ms }) =>
  new Date(since_ms).toLocaleDateString(undefined, { weekday: "short", month: "short", day: "numeric" });

/** A figure with a bar, whose length is its share of the largest. */
function measured(days, day, key, label) {
  const largest = Math.max(...days.map((each) => each[key]));
  return h(
    `span.measured.${key}`,
    h("span", label),
    h("span.amount", { style: { "--share": largest && day[key] / largest } }),
  );
}

function row(days, day) {
  const runsOf = (filter, label) => {
    const query = new URLSearchParams({ since_ms: day.since_ms, until_ms: day.until_ms, ...filter });
    return h("a", { href: `${link("runs")}?${query}` }, label);
  };
  return [
    day.runs ? runsOf({}, dayName(day)) : h("span.dim", dayName(day)),
    measured(days, day, "runs", day.runs.toLocaleString()),
    measured(days, day, "failed", day.failed ? runsOf({ status: "failed" }, day.failed.toLocaleString()) : "0"),
    measured(days, day, "cost_usd", `${price(day)}${day.unpriced ? "+" : ""}`),
  ];
}

function content(days) {
  const unpriced = total(days, "unpriced");
  return [
    h("h2.section", `The last ${DAYS} days`),
    facts([
      ["Runs", total(days, "runs").toLocaleString()],
      ["Failed", total(days, "failed").toLocaleString()],
      ["Tokens", total(days, "tokens").toLocaleString()],
      ["Cost", `${price({ cost_usd: total(days, "cost_usd") })}${unpriced ? "+" : ""}`],
    ]),
    table(
      ["Day", "Runs", "Failed", "Cost"],
      days.toReversed().map((day) => row(days, day)),
    ),
    h(
      "p.note",
      "A run counts on the day that it began, and its cost once it has ended or parked. Evals and deleted threads are left out.",
      unpriced > 0 && ` A “+” stands for the runs whose model has no known price: ${unpriced.toLocaleString()} in all.`,
    ),
  ];
}

export async function overview({ signal }) {
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const read = () => get("overview", { days: DAYS, timezone }, signal);
  return [header("Overview"), page(await liveBody(REFRESH_MS, signal, read, content))];
}
