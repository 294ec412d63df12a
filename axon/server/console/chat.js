// A thread, with a box to go on with it.

import { follow, get, isUnfinished, post, repeat, request } from "./api.js";
import { act, button, empty, fill, h, header, icon, link, toast } from "./dom.js";
import { isForCard, Transcript } from "./transcript.js";

const PAGE = 400;
const drafts = new Map();

async function read(threadId, from, to, signal) {
  const found = [];
  for (let cursor = from; cursor !== null && cursor < to;) {
    const page = await get(`threads/${threadId}`, { cursor, limit: Math.min(to - cursor, 1000) }, signal);
    found.push(...page.entries);
    cursor = page.next_cursor;
  }
  return found;
}

export async function chat({ id, project, signal }) {
  const thread = id && (await get(`threads/${encodeURIComponent(id)}`, { limit: 1 }, signal)).thread;
  let first = thread ? Math.max(thread.seq - PAGE, 0) : 0;
  let [
    entries,
    {
      items: [latest],
    },
  ] = thread
    ? await Promise.all([
        read(thread.id, first, thread.seq, signal),
        get("runs", { thread_id: thread.id, limit: 1 }, signal),
      ])
    : [[], { items: [] }];
  let transcript,
    runId,
    threadId = thread?.id;

  let last = thread?.seq ?? 0;
  const column = h(".column");
  const scroller = h(".scroller", column);
  let [isPinned, lastTop] = [true, 0];
  scroller.addEventListener("scroll", () => {
    const { scrollHeight, scrollTop, clientHeight } = scroller;
    isPinned = scrollHeight - scrollTop - clientHeight < 60 || (isPinned && scrollTop >= lastTop);
    lastTop = scrollTop;
  });
  const sizes = new ResizeObserver(() => isPinned && (scroller.scrollTop = scroller.scrollHeight));
  [column, scroller].forEach((each) => sizes.observe(each));

  function draw() {
    transcript = new Transcript({ threadId });
    entries.forEach((entry) => transcript.add(entry));
    const welcome = empty(
      `Talk to ${project.name}`,
      project.model ? ["Its model is ", h("code", project.model), "."] : "axon.toml names no model yet.",
    );
    fill(
      column,
      first > 0 && button(".earlier", `Show earlier (${first.toLocaleString()} entries)`, showEarlier),
      threadId ? transcript.element : welcome,
    );
  }

  async function showEarlier() {
    const [from, below] = [Math.max(first - 2 * PAGE, 0), scroller.scrollHeight - scroller.scrollTop];
    entries = [...(await read(threadId, from, first, signal)), ...entries];
    [first, isPinned] = [from, false];
    draw();
    scroller.scrollTop = scroller.scrollHeight - below;
  }

  function receive(batch) {
    if (!batch.length) transcript.restart();
    for (const entry of batch) {
      if (!threadId) {
        threadId = entry.thread_id;
        history.replaceState(null, "", link("chat", threadId));
        draw();
      }
      const isEarlier = entry.thread_id === threadId && entry.time.seq <= first && !isForCard(entry);
      if (first && isEarlier) continue;
      if (!entry.type.endsWith(":delta")) entries.push(entry);
      if (entry.thread_id === threadId) last = Math.max(last, entry.time.seq);
      transcript.add(entry);
      if (entry.type === "axon:agent:message") fill(spoken, entry.payload.content.slice(0, 2000));
    }
  }

  async function watch(id, response) {
    form.classList.add("busy");
    await follow((runId = id), receive, signal, response).catch(toast);
    if (document.activeElement === stop) box.focus();
    form.classList.remove("busy");
    runId = null;
  }

  /** Another process or page may have gone on with the thread. */
  async function catchUp() {
    if (runId || !threadId) return;
    const [row] = (await get("runs", { thread_id: threadId, limit: 1 }, signal)).items;
    const found = await read(threadId, last, Infinity, signal);
    if (runId) return;
    if (found.length) receive(found);
    if (row && isUnfinished(row)) watch(row.id);
  }

  async function send() {
    await catchUp();
    if (runId || !box.value.trim()) return;
    const body = { prompt: box.value, agent: agent.value, thread: threadId, attended: true };
    const response = await request("runs", { body, signal, headers: { Accept: "text/event-stream" } });
    [box.value, isPinned] = ["", true];
    watch(response.headers.get("X-Axon-Run"), response);
  }

  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const box = h("textarea", {
    rows: 1,
    placeholder: "Send a message",
    "aria-label": "Message",
    "data-focus": true,
    onkeydown,
  });
  const stop = button(".round.stop", [icon("stop"), h("span.unseen", "Stop")], () =>
    post(`runs/${runId}/cancel`).then(() => dispatchEvent(new Event("axon:decided"))),
  );
  const onsubmit = (event) => (event.preventDefault(), act(form, send));
  const form = h(
    "form.composer",
    { onsubmit },
    box,
    stop,
    h("button.round.primary.send", { "aria-label": "Send" }, icon("send")),
  );
  const option = (name) => h("option", { selected: latest?.kind === "turn" && latest.name === name }, name);
  const agent = h("select", { "aria-label": "Agent" }, project.agents.map(option));
  const spoken = h(".unseen", { "aria-live": "polite" });

  draw();
  if (latest && isUnfinished(latest)) watch(latest.id);
  repeat(3000, signal, catchUp);
  box.value = drafts.get(threadId) ?? "";
  signal.addEventListener("abort", () => drafts.set(threadId, box.value));
  const isOwn = !thread || thread.principal === "operator";
  const fresh = h(
    "a.button",
    { href: link("chat"), onclick: () => location.hash === link("chat") && dispatchEvent(new Event("hashchange")) },
    "New chat",
  );
  return [
    header(thread?.name ?? "Chat", isOwn && project.agents.length > 1 && agent, fresh),
    scroller,
    h(".dock", isOwn ? form : h("p.dim", `This thread is ${thread.principal}'s, so you can only read it.`)),
    spoken,
  ];
}
