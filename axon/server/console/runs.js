// The list of runs, with its search and its filters.

import { clock, empty, fill, h, header, icon, link, principalChip, runStatus, toast } from "./dom.js";
import { cost, duration, shortDate } from "./format.js";
import { liveList } from "./live.js";
import { firstWait, progressBar } from "./waits.js";

const STATES = "queued running awaiting_approval waiting succeeded failed rejected cancelled interrupted".split(" ");
const TYPING_PAUSE_MS = 250;

function row(run) {
  return h(
    "a.row",
    { href: link("runs", run.id) },
    h("span.lead", runStatus(run)),
    h(
      "span.title",
      h("span.dim", `${run.kind} `),
      h("code", run.name),
      " ",
      principalChip(run.principal),
      run.kind === "turn" && h("span.about", run.title),
      run.error && h("span.aside.wrong", run.error),
      firstWait(run.waits),
      run.progress && progressBar(run.progress, run.status),
    ),
    h("span.figure.short", cost(run)),
    h("span.figure.short", duration(run.duration_ms)),
    h("span.figure.when", clock(run.started_ms)),
  );
}

/** The filters are in the address, so that Back and a reload keep them. */
export async function runs({ query, signal }) {
  let listing = new AbortController();
  let typing;

  function list() {
    listing.abort();
    listing = new AbortController();
    const nothing = query.size
      ? empty("No such runs", "Try fewer filters.")
      : empty("No runs yet", "Start one from the chat, the catalog or your shell.");
    const until = AbortSignal.any([signal, listing.signal]);
    return liveList({ path: "runs", query: Object.fromEntries(query), signal: until, row, nothing });
  }

  async function filter(changes) {
    if (signal.aborted) return;
    for (const [name, value] of Object.entries(changes)) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    history.replaceState(null, "", `${link("runs")}?${query}`);
    results.setAttribute("aria-busy", "true");
    try {
      fill(results, await list());
      results.removeAttribute("aria-busy");
    } catch (error) {
      toast(error);
    }
  }

  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => filter({ search: search.value.trim() }), TYPING_PAUSE_MS);
  };
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search runs", oninput });
  search.value = query.get("search") ?? "";
  const option = (state) =>
    h("option", { value: state, selected: state === query.get("status") }, state.replace("_", " ") || "any status");
  const onchange = () => filter({ status: state.value });
  const state = h("select", { "aria-label": "Status", onchange }, ["", ...STATES].map(option));
  const clearDay = ({ currentTarget }) => {
    currentTarget.remove();
    filter({ since_ms: null, until_ms: null });
  };
  const date = shortDate(Number(query.get("since_ms")));
  const day = query.has("since_ms") && h("button", { title: "Show all days", onclick: clearDay }, date, icon("close"));
  const results = h(".results", await list());
  return [header("Runs", day, search, state), results];
}
