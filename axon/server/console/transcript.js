// Entries as a conversation.

import { CallRow, LONGEST_OUTPUT } from "./calls.js";
import { ApprovalCard, QuestionCard } from "./cards.js";
import { block, fill, h, link } from "./dom.js";
import { brief, cost, duration, joined, tokens } from "./format.js";
import { markdown } from "./markdown.js";
import { Reply, userMessage, waitingMessage } from "./messages.js";
import { firstWait } from "./waits.js";

const MOST_PRINTS_IN_A_BLOCK = 500;
const ENDED_AS = { "pathway:complete": "finished", "pathway:error": "failed", "pathway:abort": "stopped" };

export const isDelta = ({ type }) => type.endsWith(":delta");
export const isRoot = (runId) => !runId.includes(".");
const isWithin = (id, runId) => `${id}.`.startsWith(`${runId}.`);

/** Whether an entry opens, closes or reopens a card. */
export const isForCard = ({ type }) => /^ui:|set_aside|escalating|decision/.test(type);

/** Each method that is named after a type of entry takes such an entry, and may give a row to add. */
export class Transcript {
  element = h(".transcript", { role: "log", "aria-live": "off" });
  #stored = new Map(); // Every entry but the deltas, by id.
  #replies = new Map(); // Those that are streaming, by id.
  #cards = new Map(); // By the id of the approval or the question.
  #cardOfCall = new Map();
  #calls = new Map();
  #waiting = new Map(); // The rows of messages that the model has not read, by run.
  #kinds = new Map(); // Of runs.
  #joined = new Set(); // The runs whose message another turn has read.

  /** With a `threadId`, it shows of other threads only what they ask of a person. Past `most`, old rows go. */
  constructor({ threadId = null, most = Infinity, onEdit = null, onWithdraw = null, onReply = null } = {}) {
    Object.assign(this, { threadId, most, onEdit, onWithdraw, onReply });
    this.lastMessage = null; // The user's.
    this.lastAgent = null;
    this.lastEnding = null; // Of a root turn, unless anything has been said since.
    this.lastActivityMs = Date.now();
  }

  get isStreaming() {
    return this.#replies.size > 0;
  }

  get isCalling() {
    return [...this.#calls.values()].some((call) => call.isOpen);
  }

  add(entry) {
    if (this.#stored.has(entry.id)) return;
    if (!isDelta(entry)) this.#stored.set(entry.id, entry);
    this.lastActivityMs = isDelta(entry) ? Date.now() : entry.time.ms;
    const isElsewhere = this.threadId && entry.thread_id !== this.threadId;
    if (isElsewhere && !isForCard(entry)) return this.#cardOfCall.get(entry.payload.call_id)?.apply(entry);
    const row = this[entry.type]?.(entry.payload, entry);
    if (!row) return;
    this.element.append(row);
    if (--this.most < 0) this.element.firstChild.remove();
  }

  /** Draws all again, with earlier entries first. Cards keep what was typed, and streaming replies their text. */
  prepend(earlier) {
    const entries = [...earlier, ...this.#stored.values()];
    const streaming = this.#replies;
    this.#replies = new Map();
    for (const known of [this.#stored, this.#calls, this.#waiting, this.#kinds]) known.clear();
    fill(this.element);
    for (const entry of entries) this.add(entry);
    this.#replies = streaming;
    for (const reply of streaming.values()) this.element.append(reply.row);
  }

  /** What that run's tree is streaming will come again from its start. */
  restart(runId) {
    for (const reply of this.#replies.values()) if (isWithin(reply.runId, runId)) reply.text = "";
  }

  // Messages

  "user:message"({ sent_by, repair }, entry) {
    this.#removeWaiting(sent_by);
    if (repair) return h("p.note", "The reply did not fit its type, so the model was asked again");
    this.lastMessage = entry;
    this.lastEnding = null;
    return userMessage(entry, this.onEdit);
  }

  "user:waiting"({ message }, { run_id }) {
    this.#removeWaiting(run_id);
    const row = waitingMessage(message, this.onWithdraw && isRoot(run_id) && (() => this.onWithdraw(run_id)));
    this.#waiting.set(run_id, row);
    return row;
  }

  "user:joined"(_, { run_id }) {
    this.#removeWaiting(run_id);
    this.#joined.add(run_id);
  }

  #removeWaiting(runId) {
    this.#waiting.get(runId)?.remove();
    this.#waiting.delete(runId);
  }

  "axon:agent:message"(payload, entry) {
    this.onReply?.(payload.content);
    return this.#write(entry, false);
  }

  "axon:agent:message:delta"(_, entry) {
    return this.#write(entry, false);
  }

  "axon:agent:thinking"(_, entry) {
    return this.#write(entry, true);
  }

  "axon:agent:thinking:delta"(_, entry) {
    return this.#write(entry, true);
  }

  #write(entry, isThinking) {
    const known = this.#replies.get(entry.id);
    const reply = known ?? new Reply(entry.run_id, isThinking);
    if (isDelta(entry)) {
      reply.grow(entry.payload.content);
      this.#replies.set(entry.id, reply);
    } else {
      reply.finish(entry.payload);
      this.#replies.delete(entry.id);
    }
    return !known && reply.row;
  }

  /** Removes the text that a run has streamed and will never store. */
  #dropReplies(runId) {
    for (const [id, reply] of this.#replies) {
      if (reply.runId !== runId) continue;
      reply.row.remove();
      this.#replies.delete(id);
    }
  }

  "engine:retry"({ error }, { run_id }) {
    this.#dropReplies(run_id);
    return h("p.note", `Trying again, after ${error}`);
  }

  "thread:withheld"({ model }) {
    return h("p.note", `What ${model} refused is left out from now on`);
  }

  "thread:compacted"({ summary }) {
    return h("details.thinking", h("summary", "The earlier messages were summarized"), h(".prose", markdown(summary)));
  }

  // Calls

  "capsule:call"(payload, { run_id }) {
    const call = new CallRow(payload, run_id);
    this.#calls.set(payload.call_id, call);
    return call.row;
  }

  "capsule:start"({ call_id }) {
    this.#calls.get(call_id)?.setState("running");
  }

  "capsule:stdout"({ call_id, data }) {
    this.#calls.get(call_id)?.print(data);
  }

  "capsule:stderr"(payload) {
    this["capsule:stdout"](payload);
  }

  "capsule:result"(payload, entry) {
    const call = this.#calls.get(payload.call_id);
    const isParked = payload.cut && [...this.#cards.values()].some((card) => card.isOpen && card.isDurable);
    if (isParked && call?.isDelegation) call.setState("awaiting_approval");
    else call?.finish(payload);
    this.#cardOfCall.get(payload.call_id)?.apply(entry);
  }

  "capsule:denied"(payload, entry) {
    this.#calls.get(payload.call_id)?.deny(payload);
    this.#cardOfCall.get(payload.call_id)?.apply(entry);
  }

  // Cards

  #card(id, entry, make) {
    if (!this.#cards.has(id)) {
      this.#cards.set(id, Object.assign(make(), { runId: entry.run_id, isDurable: entry.payload.lasts }));
    }
    return this.#cards.get(id);
  }

  "capsule:escalating"(payload, entry) {
    const { approval_id, call_id } = payload;
    this.#calls.get(call_id)?.setState("awaiting_approval");
    const card = this.#card(approval_id ?? entry.id, entry, () => new ApprovalCard(approval_id, payload));
    const replaced = this.#cardOfCall.get(call_id);
    if (replaced !== card && replaced?.isOpen) replaced.close("unanswered", "It has been asked again.");
    this.#cardOfCall.set(call_id, card);
    return card.element;
  }

  "capsule:decision"({ approval_id }, entry) {
    this.#cards.get(approval_id)?.apply(entry);
  }

  "ui:ask"(payload, entry) {
    return this.#card(entry.id, entry, () => new QuestionCard(entry.id, payload)).element;
  }

  "ui:reply"({ ask_id }, entry) {
    this.#cards.get(ask_id)?.apply(entry);
  }

  "ui:answer"(payload, entry) {
    this["ui:reply"](payload, entry);
  }

  "wait:set_aside"({ wait_id, event_id, reason }, entry) {
    this.#cards.get(wait_id)?.apply(entry);
    return event_id && h("p.note", `An event was set aside: ${reason}`);
  }

  // Runs

  "script:stdout"({ data }) {
    const text = data.slice(0, LONGEST_OUTPUT);
    const last = this.element.lastChild;
    const goesOn = last?.classList.contains("printed") && last.childNodes.length < MOST_PRINTS_IN_A_BLOCK;
    if (!goesOn) return h("pre.printed", text);
    last.append(text);
  }

  "pathway:start"({ kind, name, args }, { run_id }) {
    const isNew = !this.#kinds.has(run_id);
    this.#kinds.set(run_id, kind);
    if (kind === "turn") this.lastAgent = name;
    if (isRoot(run_id)) this.lastEnding = null;
    return isNew && kind === "script" && h("p.divider", h("span", "script ", h("code", name), " ", brief(args)));
  }

  "pathway:complete"({ output }, entry) {
    const hasResult = output !== null && /script|tool/.test(this.#kinds.get(entry.run_id));
    return this.#end(entry, hasResult && h(".result", h("h3", "Result"), block(output)));
  }

  "pathway:error"({ error }, entry) {
    return this.#end(entry, h("p.failure", error));
  }

  "pathway:abort"({ reason }, entry) {
    return this.#end(entry, h("p.note", reason));
  }

  /** An approval or a question has its card. Nothing else would show why a chat has stopped. */
  "pathway:paused"({ waits }, entry) {
    this.#sweep(entry, true);
    const line = this.threadId && firstWait(waits.filter(({ kind }) => kind === "event" || kind === "timer"));
    return line && h("p.note", line);
  }

  #end(entry, outcome) {
    const { run_id, type, payload } = entry;
    const canResume = payload.cut && (payload.interrupted || type === "pathway:error");
    if (!isRoot(run_id) && type === "pathway:complete") return null;
    this.#sweep(entry, canResume);
    if (this.#waiting.has(run_id) && payload.interrupted) return null; // Its message goes on waiting.
    const isOnlyAMessage = this.#joined.has(run_id) || (this.#waiting.has(run_id) && type === "pathway:abort");
    this.#removeWaiting(run_id);
    if (!isRoot(run_id) || isOnlyAMessage || this.#kinds.get(run_id) === "fork") return null;
    if (this.#kinds.get(run_id) === "turn") this.lastEnding = entry;
    const { usage, duration_ms } = payload;
    const used = joined(duration(duration_ms), tokens(usage) && `${tokens(usage)} tokens`, cost(usage));
    const meta = this.threadId && h("p.meta", `${used} · `, h("a", { href: link("runs", run_id) }, "Trace"));
    return h(".ending", outcome, meta);
  }

  /** What a run that has stopped was still asking is moot, unless it outlasts such a stop. */
  #sweep({ run_id, type }, canResume) {
    for (const card of this.#cards.values()) {
      if (isWithin(card.runId, run_id) && !(canResume && card.isDurable)) card.lapse(ENDED_AS[type] ?? "parked");
    }
    for (const [id, call] of this.#calls) {
      if (call.isOpen && !canResume && isWithin(call.runId, run_id)) call.setState("cancelled");
      if (!call.isOpen && call.state !== "interrupted") this.#calls.delete(id);
    }
    this.#dropReplies(run_id);
  }
}
