// Threads, runs and the inbox of approvals and questions.

import { get, repeat } from "./api.js";
import { ApprovalCard, QuestionCard } from "./cards.js";
import { ago, button, duration, empty, fill, h, header, link, status } from "./dom.js";
import { firstWait, progressBar } from "./waits.js";

const STATES = [
  "queued",
  "running",
  "awaiting_approval",
  "waiting",
  "succeeded",
  "failed",
  "rejected",
  "cancelled",
  "interrupted",
];

/** A list whose first page stays fresh, until more pages are asked for. */
async function paged(path, query, signal, row, nothing) {
  const [list, more] = [h("ul.rows"), h(".more")];
  let shown, isExtended;
  async function load(cursor) {
    const page = await get(path, { ...query, cursor }, signal);
    const text = JSON.stringify(page);
    if (!cursor && (isExtended || text === shown || list.contains(document.activeElement))) return;
    [shown, isExtended] = [text, Boolean(cursor)];
    fill(
      list,
      cursor ? [...list.children] : [],
      page.items.map((item) => h("li", row(item))),
    );
    fill(more, page.next_cursor ? button("", "Show more", () => load(page.next_cursor)) : !list.firstChild && nothing);
  }
  await load();
  repeat(3000, signal, load);
  return h(".scroller", h(".page", list, more));
}

const by = (principal) => principal !== "operator" && h("span.chip", principal);

export async function threads({ signal }) {
  const row = (thread) =>
    h(
      "a.row",
      { href: link("chat", thread.id) },
      h("span.title", thread.name && h("span.chip", thread.name), by(thread.principal), thread.title || thread.id),
      h("span.figure", `${thread.seq.toLocaleString()} entries`),
      h("span.figure", ago(thread.updated_ms)),
    );
  return [
    header("Threads"),
    await paged("threads", {}, signal, row, empty("No threads yet", "Each chat and each run is kept in one.")),
  ];
}

export async function runs({ query, signal }) {
  const chosen = query.get("status") ?? "";
  const onchange = (event) => (location.hash = `${link("runs")}?status=${event.target.value}`);
  const option = (state) =>
    h("option", { value: state, selected: state === chosen }, state.replace("_", " ") || "any status");
  const row = (run) =>
    h(
      "a.row",
      { href: link("runs", run.id) },
      h("span.lead", status(run.status)),
      h(
        "span.title",
        h("span.dim", `${run.kind} `),
        h("code", run.name),
        " ",
        by(run.principal),
        run.kind === "turn" && h("span.about", run.title),
        firstWait(run.waits),
        run.progress && progressBar(run.progress, run.status),
      ),
      h("span.figure", duration(run.ended_ms && run.ended_ms - run.started_ms)),
      h("span.figure", ago(run.started_ms)),
    );
  const nothing = empty(chosen ? "No such runs" : "No runs yet", "Start one from the chat, the catalog or your shell.");
  const filter = h("select", { "aria-label": "Status", onchange }, ["", ...STATES].map(option));
  return [header("Runs", filter), await paged("runs", { status: chosen }, signal, row, nothing)];
}

/** The first of the approvals and questions that wait, the oldest first. Each has the class of its card. */
export async function inbox(limit, signal) {
  const read = async (path, Card) => {
    const page = await get(path, { limit }, signal);
    return { ...page, items: page.items.map((item) => ({ ...item, Card })) };
  };
  const pages = await Promise.all([read("approvals", ApprovalCard), read("questions", QuestionCard)]);
  return {
    items: pages.flatMap((page) => page.items).sort((a, b) => a.created_ms - b.created_ms),
    hasMore: pages.some((page) => page.next_cursor),
  };
}

function origin({ run_id, script, principal, created_ms, expires_ms }) {
  return [
    h("a", { href: link("runs", run_id.split(".")[0]) }, "Its run"),
    script && [" · ", h("code", script), principal !== "operator" && ` for ${principal}`],
    " · ",
    ago(created_ms),
    expires_ms && ` · expires in ${duration(expires_ms - Date.now())}`,
  ];
}

export async function approvals({ signal }) {
  const [list, rest, cards] = [h(".stack"), h("div"), new Map()];
  async function load() {
    const { items, hasMore } = await inbox(100, signal);
    for (const item of items) {
      const isNew = !cards.has(item.id);
      if (isNew) cards.set(item.id, new item.Card(item.id, item, origin(item)));
      const card = cards.get(item.id);
      if (isNew) list.append(card.element); // At the end, so that nothing moves under the pointer.
      if (item.problem && (isNew || !card.isOpen)) card.reopen(item.problem);
    }
    for (const [id, card] of cards)
      if (card.isOpen && !items.some((each) => each.id === id)) card.close("closed", "It no longer waits.");
    const nothing = empty("Nothing waits for you", "Calls that need approval, and scripts' questions, show up here.");
    fill(rest, hasMore ? h("p.note", "More will follow as you decide these.") : !cards.size && nothing);
  }
  await load();
  repeat(3000, signal, load);
  return [header("Approvals and questions"), h(".scroller", h(".column", list, rest))];
}
