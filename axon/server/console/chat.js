// A thread, with a box to go on with it.

import { announceChange, get, post, repeat } from "./api.js";
import { filesOf } from "./attachments.js";
import { Composer } from "./composer.js";
import { button, empty, fill, h, icon, link } from "./dom.js";
import { Feed } from "./feed.js";
import { duration } from "./format.js";
import { pinToEnd } from "./scrolling.js";
import { cancel, newVersion, send } from "./sending.js";
import { TitleBar } from "./titlebar.js";
import { Transcript } from "./transcript.js";

const REFRESH_MS = 2000;
const QUIET_MS = 1000; // A reply that streams needs no other sign of life.
const LONGEST_SPOKEN = 2000;

export async function chat({ id, project, signal }) {
  const view = new Chat(project, signal);
  if (id) await view.open(id);
  return view.elements();
}

class Chat {
  #feed = null; // A new chat has none until its first message is stored.
  #transcript = null;
  #stopping = null; // The id of the run that this page has asked to stop.
  #shownTail = null;
  #shownStanding = null;
  #dock = h(".dock");
  #earlier = h("div");
  #tail = h(".tail");
  #spoken = h(".unseen", { "aria-live": "polite" });

  constructor(project, signal) {
    Object.assign(this, { project, signal });
    const hint = project.model ? ["Its model is ", h("code", project.model), "."] : "axon.toml names no model yet.";
    this.column = h(".column", empty(`Talk to ${project.name}`, hint));
    this.scrolling = pinToEnd(h(".scroller", this.column));
    this.agent = h(
      "select",
      { "aria-label": "Agent" },
      project.agents.map((name) => h("option", name)),
    );
    this.agent.hidden = project.agents.length < 2;
    this.bar = new TitleBar(project, this.agent);
  }

  /** The operator can read another principal's thread, and not write in it. */
  get #isOwn() {
    return !this.#feed || this.#feed.thread.principal === "operator";
  }

  /** Only an "open" thread takes messages. One in an older version would be seen by nobody. */
  get #standing() {
    const feed = this.#feed;
    if (feed?.isDeleted) return "deleted";
    if (!this.#isOwn) return "foreign";
    return !feed || feed.versions.at(-1) === feed.thread.id ? "open" : "older";
  }

  #makeComposer(chatId) {
    this.composer ??= new Composer(chatId, { onSend: (message) => this.#send(message), onStop: () => this.#stop() });
  }

  elements() {
    if (!this.#feed) this.#makeComposer();
    this.#draw();
    return [this.bar.element, this.scrolling.element, this.#dock, this.#spoken];
  }

  async open(id) {
    const { signal } = this;
    const { thread } = await get(`threads/${encodeURIComponent(id)}`, { limit: 1 }, signal);
    const isOwn = thread.principal === "operator";
    if (isOwn) this.#makeComposer(thread.chat_id);
    this.#transcript = new Transcript({
      threadId: thread.id,
      onEdit: isOwn && ((entry, text) => this.#sendAgain(entry, text)),
      onWithdraw: (runId) => cancel(runId).then(announceChange),
      onReply: (text) => fill(this.#spoken, text.slice(0, LONGEST_SPOKEN)),
    });
    this.#feed = new Feed(thread, { transcript: this.#transcript, signal, onChange: () => this.#draw() });
    fill(this.column, this.#earlier, this.#transcript.element, this.#tail);
    repeat(REFRESH_MS, signal, () => this.#feed.refresh());
    repeat(QUIET_MS, signal, () => this.#drawTail());
    await this.#feed.refresh();
    this.agent.hidden ||= !isOwn;
    if (this.project.agents.includes(this.#transcript.lastAgent)) this.agent.value = this.#transcript.lastAgent;
  }

  async #send(message) {
    const threadId = await send(message, { threadId: this.#feed?.thread.id, agent: this.agent.value });
    this.scrolling.pin();
    if (this.#feed) return announceChange();
    if (this.signal.aborted) return;
    history.replaceState(null, "", link("chat", threadId));
    this.composer.moveTo(threadId);
    // The message is stored. If this fails, the address leads to it, so the message must not return to the box.
    await this.open(threadId).catch(() => dispatchEvent(new Event("hashchange")));
  }

  /** Sends a message again, as it was or changed, in a new version of the chat. */
  async #sendAgain(entry, text) {
    const files = await filesOf(entry);
    const threadId = await newVersion(this.#feed, entry.id);
    try {
      await send({ text, files }, { threadId, agent: this.agent.value });
    } catch (error) {
      this.composer.putBack({ text, files });
      throw error;
    } finally {
      location.hash = link("chat", threadId);
    }
  }

  /** Carries on a turn that has failed, so its message and its calls are not repeated. */
  async #retry(runId) {
    await post(`runs/${runId}/resume`, { wait: false, attended: true });
    await this.#feed.refresh();
  }

  async #stop() {
    this.#stopping = this.#feed.runs[0].id;
    this.#drawTail();
    try {
      await cancel(this.#stopping);
      await this.#feed.refresh();
    } finally {
      this.#stopping = null;
    }
  }

  #draw() {
    const isBusy = this.#feed?.runs.length > 0;
    this.composer?.show({ canStop: isBusy, placeholder: isBusy ? "Add to this turn" : "Send a message" });
    this.#drawDock();
    if (!this.#feed) return;
    this.bar.show(this.#feed);
    this.#drawEarlier();
    this.#drawTail();
  }

  #drawDock() {
    const standing = this.#standing;
    if (standing === this.#shownStanding) return;
    this.#shownStanding = standing;
    if (standing === "deleted" && this.composer?.box.value) this.composer.moveTo(undefined);
    fill(this.#dock, standing === "open" ? this.composer.element : h("p.dim", this.#whyClosed(standing)));
  }

  #whyClosed(standing) {
    const feed = this.#feed;
    if (standing === "foreign") return `This thread is ${feed.thread.principal}'s, so you can only read it.`;
    if (standing === "deleted")
      return ["This chat has been deleted. ", h("a", { href: link("chat") }, "Start a new one")];
    const open = (id) => (location.hash = link("chat", id));
    return [
      "This is an older version. ",
      button("", "Go to the newest", () => open(feed.versions.at(-1))),
      " ",
      button("", "Go on from here", async () => open(await newVersion(feed))),
    ];
  }

  #drawEarlier() {
    const { first } = this.#feed;
    const label = first ? `Show earlier (${first.toLocaleString()} entries)` : "";
    const show = () => this.scrolling.keepingPlace(() => this.#feed.showEarlier());
    if (this.#earlier.textContent !== label) fill(this.#earlier, label && button(".earlier", label, show));
  }

  /** Below the transcript is what the thread is doing, or what can be done about its last turn. */
  #drawTail() {
    const activity = this.#activity();
    const ending = this.#standing === "open" && !this.#feed.runs.length ? this.#transcript.lastEnding : null;
    const shown = activity ?? ending;
    if (shown === this.#shownTail) return;
    this.#shownTail = shown;
    fill(this.#tail, activity && h("p.working", h("span.dot"), activity), ending && this.#secondTry(ending));
  }

  #activity() {
    const run = this.#feed.runs.find(({ status }) => status === "running" || status === "queued");
    if (!run) return null;
    if (run.stopping || run.id === this.#stopping) return "Stopping…";
    if (run.status === "queued") return "Waiting for a worker…";
    const quietMs = Date.now() - this.#transcript.lastActivityMs;
    if (run.waits || (this.#transcript.isStreaming && quietMs < QUIET_MS)) return null;
    const doing = run.kind === "turn" && !this.#transcript.isCalling ? "Waiting for the model…" : "Working…";
    return quietMs < 3 * QUIET_MS ? doing : `${doing} ${duration(Math.round(quietMs / 1000) * 1000)}`;
  }

  #secondTry({ type, run_id, payload }) {
    const message = this.#transcript.lastMessage;
    const label = (text) => [icon("retry"), text];
    if (payload.resumable || payload.interrupted) return button(".again", label("Retry"), () => this.#retry(run_id));
    const again = () => this.#sendAgain(message, message.payload.content);
    return message && button(".again", label(type === "pathway:error" ? "Retry" : "Regenerate"), again);
  }
}
