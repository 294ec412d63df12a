// The approvals and the questions that wait for a person.

import { get, repeat } from "./api.js";
import { ApprovalCard, QuestionCard } from "./cards.js";
import { clock, empty, fill, h, header, link } from "./dom.js";

const MOST_SHOWN = 100;
const REFRESH_MS = 3000;

/** The first of those that wait, the oldest first. Each has the class of its card. */
export async function readInbox(limit, signal) {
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
    [" · ", h("code", script), ` for ${principal} · `, clock(created_ms)],
    expires_ms && [" · expires ", clock(expires_ms)],
  ];
}

export async function inbox({ signal }) {
  const list = h(".stack");
  const rest = h("div");
  const cards = new Map();
  const settled = new Set(); // The cards that nothing more can happen to.

  function add(item) {
    const card = new item.Card(item.id, item, origin(item));
    if (item.problem) card["wait:set_aside"]({ reason: item.problem });
    cards.set(item.id, card);
    list.append(card.element); // At the end, so that nothing moves under the pointer.
  }

  async function update(card) {
    const outcome = await get(`waits/${card.id}`, {}, signal).catch((error) => {
      if (error.status !== 404) throw error;
      return { entries: [], is_final: true, run_status: "deleted" };
    });
    for (const entry of outcome.entries) card.apply(entry);
    if (!outcome.is_final) return;
    card.lapse(outcome.run_status);
    settled.add(card);
  }

  async function load() {
    const { items, hasMore } = await readInbox(MOST_SHOWN, signal);
    const waiting = new Set(items.map(({ id }) => id));
    for (const item of items) if (!cards.has(item.id)) add(item);
    for (const card of cards.values()) {
      if (!settled.has(card) && !(card.isOpen && waiting.has(card.id))) await update(card);
    }
    const nothing = empty("Nothing waits for you", "Calls that need approval, and scripts' questions, show up here.");
    nothing.classList.add("all-clear");
    fill(rest, hasMore ? h("p.note", "More will follow as you decide these.") : !cards.size && nothing);
  }

  await load();
  repeat(REFRESH_MS, signal, load);
  return [header("Inbox"), h(".scroller", h(".column", list, rest))];
}
