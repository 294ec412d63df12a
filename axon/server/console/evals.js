// Past evals: each one's scores over time, and one eval with the cases that have changed.

import { get, isUnfinished } from "./api.js";
import { block, button, clock, empty, facts, h, header, itemHeader, link, page, status, table } from "./dom.js";
import { duration, joined, price } from "./format.js";
import { liveBody } from "./live.js";
import { figure, interval, legend, scorePlot } from "./plot.js";

const MOST_EVALS = 200;
const LATEST_LISTED = 10; // Of each name.
const CASES_AT_A_TIME = 20;
const REFRESH_MS = 5000;
const VERDICT_STATES = { better: "succeeded", worse: "failed" };

// All evals

function evalRow({ run_id, status: state, started_ms, report }) {
  const means = ({ model, scores }) =>
    h("span.aside", joined(model, ...Object.entries(scores).map(([name, { mean }]) => `${name} ${figure(mean)}`)));
  return h(
    "li",
    h(
      "a.row",
      { href: link("evals", run_id) },
      h("span.lead", status(state)),
      h("span.title", report?.results.map(means)),
      h("span.figure.when", clock(started_ms)),
    ),
  );
}

function evalSection([name, runs]) {
  const results = runs
    .toReversed()
    .flatMap((run) => run.report?.results.map((result) => ({ ...run, ...result })) ?? []);
  const models = [...new Set(results.map(({ model }) => model))];
  const scoreNames = [...new Set(results.flatMap(({ scores }) => Object.keys(scores)))];
  function plot(scoreName) {
    const points = results.map((result) => ({ ...result, score: result.scores[scoreName] }));
    const scored = points.filter(({ score }) => score?.mean != null);
    return scored.length > 0 && scorePlot(scoreName, scored, models);
  }
  const rows = h("ul.rows", runs.slice(0, LATEST_LISTED).map(evalRow));
  return [h("h2.section", h("code", name)), h(".plots", scoreNames.map(plot)), legend(models), rows];
}

export async function evals({ signal }) {
  function draw({ items }) {
    if (!items.length) return empty("No evals yet", "Write one with ", h("code", "axon new eval NAME"), ".");
    const sections = [...Map.groupBy(items, ({ name }) => name)].map(evalSection);
    return [sections, h("p.note", "A dot is a mean, and its line the 95% interval. The oldest eval is on the left.")];
  }
  const read = () => get("evals", { limit: MOST_EVALS }, signal);
  return [header("Evals"), page(await liveBody(REFRESH_MS, signal, read, draw))];
}

// One eval

async function readAttempts(runId, signal) {
  const attempts = [];
  let cursor = null;
  let found;
  do {
    found = await get(`evals/${runId}`, { cursor }, signal);
    attempts.push(...found.attempts.items);
    cursor = found.attempts.next_cursor;
  } while (cursor);
  return { report: found.report, attempts };
}

/** The sides of the eval, each with a label and its attempts. There are two if it compares. */
async function readSides(runId, signal) {
  const side = (label, attempts, variant) => ({ label, attempts: attempts.filter((each) => each.variant === variant) });
  const { report, attempts } = await readAttempts(runId, signal);
  const sides = report.results.map(({ model }, variant) => side(model, attempts, variant));
  if (!report.baseline) return sides;
  const { model } = report.baseline;
  const earlier = await readAttempts(report.against, signal).catch((error) => {
    if (error.status !== 404) throw error; // It may have been pruned.
  });
  const variant = earlier?.report.results.findIndex((result) => result.model === model);
  const before = side(`${model}, before`, earlier?.attempts ?? [], variant);
  return [before, { ...sides.at(-1), label: `${sides.at(-1).label}, now` }];
}

function resultTables({ results, baseline }) {
  const all = baseline ? [{ ...baseline, model: `${baseline.model}, before` }, ...results] : results;
  const scoreRows = Object.keys(results[0].scores).flatMap((name) =>
    all
      .filter(({ scores }) => scores[name])
      .map(({ model, scores: { [name]: score } }) => {
        const cases = joined(`${score.n}`, score.unscored && `${score.unscored} unscored`);
        return [h("code", name), model, figure(score.mean), interval(score), cases];
      }),
  );
  const costRow = (result) => {
    const { model, failed, attempts, tokens, median_ms, p95_ms } = result;
    return [
      model,
      `${failed} of ${attempts}`,
      tokens.toLocaleString(),
      price(result),
      duration(median_ms),
      duration(p95_ms),
    ];
  };
  return [
    table(["Score", "Model", "Mean", "95% interval", "Cases"], scoreRows),
    table(["Model", "Raised", "Tokens", "Cost", "Median", "p95"], all.map(costRow)),
    all.map(caveats),
  ];
}

function caveats({ model, answered_by, outages }) {
  const hasOtherModels = answered_by.length > 0 && !model.startsWith(answered_by.join(" + "));
  const unavailable = `${model}: ${outages} failed because the provider was unavailable, and are in no comparison.`;
  return [
    hasOtherModels && h("p.note", `${model}: the replies came from ${answered_by.join(", ")}.`),
    outages > 0 && h("p.note", unavailable),
  ];
}

function comparisonTable(comparison) {
  const rows = Object.entries(comparison).map(([name, each]) => [
    h("code", name),
    h("span.status", { "data-state": VERDICT_STATES[each.verdict] ?? "" }, each.verdict),
    `${each.difference > 0 ? "+" : ""}${figure(each.difference)}`,
    interval(each),
    each.p.toPrecision(2),
    `${each.fixed.length} fixed, ${each.broken.length} broken`,
  ]);
  return rows.length > 0 && table(["Score", "Verdict", "Difference", "95% interval", "p", "Cases"], rows);
}

function attemptView({ output, error, scores, problems, run_id }) {
  const chip = ([name, value]) =>
    h("span.chip", { "data-score": `${value}`, title: problems[name] }, `${name}: ${value ?? "unscored"}`);
  return [
    error ? h("p.failure", error) : block(output),
    h("p.scores", Object.entries(scores).map(chip), h("a", { href: link("runs", run_id) }, "Trace")),
  ];
}

/** A case, with what each side made of it. */
function caseCard({ id, key, case: fields }, sides, note) {
  const column = ({ label, byKey }) => h(".side", h("h3", label), byKey.get(key)?.map(attemptView));
  return h(
    "section.card",
    h("h2", id),
    note && h("p.dim", note),
    h("details", h("summary", "The case"), block(fields)),
    h(".sides", sides.map(column)),
  );
}

/** By the id of each case that has changed, how it has. */
function changesOf(comparison) {
  const changes = new Map();
  for (const direction of ["broken", "fixed"]) {
    for (const [name, each] of Object.entries(comparison)) {
      for (const id of each[direction]) changes.set(id, joined(changes.get(id), `${name} is ${direction}`));
    }
  }
  return changes;
}

/** The cases that have changed, the broken ones first. With nothing to compare, those that have failed. */
function caseList({ comparison }, given) {
  const sides = given.map((side) => ({ ...side, byKey: Map.groupBy(side.attempts, ({ key }) => key) }));
  const latest = sides.at(-1).attempts;
  const byId = new Map(latest.map((attempt) => [attempt.id, attempt]));
  const compares = sides.length > 1;
  const failed = latest.filter(({ scores }) => Object.values(scores).includes(false));
  const notes = compares ? changesOf(comparison) : new Map(failed.map(({ id }) => [id, null]));
  const remaining = [...notes];
  const list = h(".stack");
  const more = button("", "Show more", showMore);
  function showMore() {
    for (const [id, note] of remaining.splice(0, CASES_AT_A_TIME)) list.append(caseCard(byId.get(id), sides, note));
    more.hidden = !remaining.length;
  }
  showMore();
  return [
    h("h2.section", `${compares ? "Changed" : "Failed"} cases (${notes.size.toLocaleString()})`),
    list,
    h(".more", more),
  ];
}

export async function oneEval({ id, signal }) {
  let last;
  async function read() {
    if (last?.status !== "succeeded") last = await get(`evals/${encodeURIComponent(id)}`, { limit: 1 }, signal);
    return last;
  }
  async function draw(found) {
    const { report } = found;
    const shortfall = ({ score, model, mean, minimum }) =>
      h("p.failure", `${score} has a mean of ${figure(mean)} on ${model}, and its minimum is ${minimum}.`);
    return [
      facts([
        ["Status", status(found.status)],
        ["Started", clock(found.started_ms)],
        ["Repeats", report.repeat > 1 && `${report.repeat}`],
        ["Against", report.against && h("a", { href: link("evals", report.against) }, "An earlier eval")],
      ]),
      found.status !== "succeeded" && h("p.note", "These figures are of the attempts so far."),
      h(".stack.why", report.below_minimum.map(shortfall)),
      comparisonTable(report.comparison),
      resultTables(report),
      !isUnfinished(found) && caseList(report, await readSides(id, signal)),
    ];
  }
  const body = await liveBody(REFRESH_MS, signal, read, draw);
  const toRun = h("a.button", { href: link("runs", id) }, "Its run");
  return [itemHeader("evals", [h("span.dim", "eval "), last.name], toRun), page(body)];
}
