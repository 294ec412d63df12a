// The banner that says when the page cannot be kept up to date.

import { fill, h } from "./dom.js";

const problems = new Map();

/** Sets the problem that `source` has with the server, or clears it with null. The banner shows the oldest. */
export function reportProblem(source, message) {
  if ((problems.get(source) ?? null) === message) return;
  if (message) problems.set(source, message);
  else problems.delete(source);

  const [oldest] = problems.values();
  document.body.classList.toggle("stale", Boolean(oldest));
  fill(document.getElementById("banner"), oldest && h("p", h("strong", oldest), " This page may be out of date."));
  if (!oldest) dispatchEvent(new Event("axon:reconnected"));
}
