// The list of threads, the last active first. Those of a batch's items or of sub-agents are on their runs' pages.

import { clock, empty, h, header, link, principalChip } from "./dom.js";
import { liveList } from "./live.js";

function row({ id, name, principal, title, seq, updated_ms }) {
  return h(
    "a.row",
    { href: link("chat", id) },
    h("span.title", name && h("span.chip", name), principalChip(principal), title || id),
    h("span.figure", `${seq.toLocaleString()} entries`),
    h("span.figure.when", clock(updated_ms)),
  );
}

export async function threads({ signal }) {
  const nothing = empty("No threads yet", "Each chat and each run is kept in one.");
  return [header("Threads"), await liveList({ path: "threads", query: { nested: false }, signal, row, nothing })];
}
