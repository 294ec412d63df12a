// Parts of a page that stay up to date.

import { get, repeat } from "./api.js";
import { button, fill, h, page } from "./dom.js";

const PAGE = 50;
const LARGEST_PAGE = 1000;
const REFRESH_MS = 3000;

/** A page's body, which is drawn again only when what `read` gives has changed. */
export async function liveBody(everyMs, signal, read, draw) {
  const body = h("div");
  let shown;
  async function load() {
    const found = await read();
    const text = JSON.stringify(found);
    if (text !== shown) fill(body, await draw(found));
    shown = text;
  }
  await load();
  repeat(everyMs, signal, load);
  return body;
}

/** Reads pages until it has `wanted` items. A search may give short pages. */
async function readItems(path, query, wanted, signal) {
  const items = [];
  let cursor = null;
  do {
    const found = await get(path, { ...query, cursor, limit: Math.min(wanted - items.length, LARGEST_PAGE) }, signal);
    items.push(...found.items);
    cursor = found.next_cursor;
  } while (cursor && items.length < wanted);
  return { items, hasMore: Boolean(cursor) };
}

/**
 * A list that stays up to date however much of it is shown, and that Back returns to as it was left.
 * Each item has an `id`, and `row` makes its link. A `search` may read the whole log, so it is not repeated.
 */
export async function liveList({ path, query = {}, signal, row, nothing }) {
  const list = h("ul.rows");
  const more = h(".more");
  const showMore = button("", "Show more", () => load(wanted + PAGE));
  const left = history.state?.list;
  let wanted = left?.wanted ?? PAGE;
  let shown = new Map(); // By id: the item as text, and its element.

  async function load(count = wanted) {
    wanted = count;
    const { items, hasMore } = await readItems(path, query, count, signal);
    if (count !== wanted) return; // A longer read has begun since.
    draw(items);
    const footer = hasMore ? showMore : !items.length && nothing;
    if (more.firstChild !== footer) fill(more, footer);
  }

  /** Only the rows that have changed are made again, so a click or the focus is not lost. */
  function draw(items) {
    const focused = document.activeElement.closest("li")?.dataset.id;
    const before = shown;
    shown = new Map();
    for (const item of items) {
      const text = JSON.stringify(item);
      const known = before.get(item.id);
      const element = known?.text === text ? known.element : h("li", { "data-id": item.id }, row(item));
      shown.set(item.id, { text, element });
    }
    for (const [id, { element }] of before) if (shown.get(id)?.element !== element) element.remove();
    let next = list.firstChild;
    for (const { element } of shown.values()) {
      if (element === next) next = next.nextSibling;
      else list.insertBefore(element, next);
    }
    shown.get(focused)?.element.firstChild.focus({ preventScroll: true });
  }

  await load();
  if (!query.search) repeat(REFRESH_MS, signal, load);
  const scroller = page(list, more);
  list.addEventListener("click", ({ target }) => {
    const place = { wanted, id: target.closest("li")?.dataset.id, top: scroller.scrollTop };
    history.replaceState({ ...history.state, list: place }, "");
  });
  if (left) {
    requestAnimationFrame(() => {
      scroller.scrollTop = left.top;
      shown.get(left.id)?.element.firstChild.focus();
    });
  }
  return scroller;
}
