// A score's mean and its interval, over the evals that have measured it.

import { h, link, svg } from "./dom.js";
import { shortDate } from "./format.js";

const WIDTH = 340;
const HEIGHT = 170;
const MARGIN = { left: 40, right: 8, top: 10, bottom: 24 };
const COLOURS = 4;

export const figure = (value) =>
  value == null ? "–" : Math.abs(value) < 1000 ? value.toFixed(3) : value.toPrecision(4);
export const interval = ({ low, high }) => (low == null ? "–" : `${figure(low)} to ${figure(high)}`);

/** Each point has an eval's `run_id` and `started_ms`, a `model` and its `score`. They are evenly spaced, the oldest first. */
export function scorePlot(name, points, models) {
  const values = points.flatMap(({ score }) => [score.low ?? score.mean, score.high ?? score.mean]);
  const bottom = Math.min(0, ...values);
  const top = Math.max(1, ...values);
  const step = (WIDTH - MARGIN.left - MARGIN.right) / points.length;
  const x = (point) => MARGIN.left + (points.indexOf(point) + 0.5) * step;
  const y = (value) => MARGIN.top + ((top - value) / (top - bottom)) * (HEIGHT - MARGIN.top - MARGIN.bottom);

  const gridLine = (value) => [
    svg("line.grid", { x1: MARGIN.left, x2: WIDTH - MARGIN.right, y1: y(value), y2: y(value) }),
    svg("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, `${Number(value.toPrecision(2))}`),
  ];
  const dateLabel = (point, at, anchor) =>
    svg("text", { x: at, y: HEIGHT - 5, "text-anchor": anchor }, shortDate(point.started_ms));

  function mark(point) {
    const { score, model, run_id, started_ms } = point;
    const words = `${model}, ${shortDate(started_ms)}: ${figure(score.mean)} (${interval(score)})`;
    return svg(
      "a",
      { href: link("evals", run_id), "aria-label": words },
      svg("title", words),
      svg("line.interval", {
        x1: x(point),
        x2: x(point),
        y1: y(score.low ?? score.mean),
        y2: y(score.high ?? score.mean),
      }),
      svg("circle", { cx: x(point), cy: y(score.mean), r: 4 }),
    );
  }

  function series(model, index) {
    const own = points.filter((point) => point.model === model);
    const line = svg("polyline", { points: own.map((point) => `${x(point)},${y(point.score.mean)}`).join(" ") });
    return svg(`g.series-${index % COLOURS}`, line, own.map(mark));
  }

  const chart = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    [bottom, (bottom + top) / 2, top].map(gridLine),
    dateLabel(points[0], MARGIN.left, "start"),
    dateLabel(points.at(-1), WIDTH - MARGIN.right, "end"),
    models.map(series),
  );
  return h("figure.plot", h("figcaption", h("code", name)), chart);
}

export const legend = (models) =>
  h(
    "p.legend",
    models.map((model, index) => h(`span.series-${index % COLOURS}`, h("span.dot"), model)),
  );
