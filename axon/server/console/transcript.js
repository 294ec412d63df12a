// Entries as a conversation.

import { ApprovalCard, QuestionCard } from "./cards.js";
import { asText, block, brief, cost, duration, fill, h, link, tokens } from "./dom.js";
import { markdown } from "./markdown.js";
import { firstWait } from "./waits.js";

const LONGEST_OUTPUT = 200_000;

/** Whether an entry opens, closes or reopens a card. */
export const isForCard = ({ type }) => /^ui:|set_aside|escalating|decision/.test(type);

export class Transcript {
  /** With a `threadId`, it shows of other threads only what they ask of a person. Past `most`, old rows go. */
  constructor({ threadId = null, most = Infinity } = {}) {
    Object.assign(this, { threadId, most, element: h(".transcript", { role: "log", "aria-live": "off" }) });
    this.seen = new Set();
    for (const name of ["messages", "calls", "cards", "runs"]) this[name] = new Map();
  }

  /** What is streaming will come again from its start. */
  restart() {
    for (const message of this.messages.values()) message.text = "";
  }

  add(entry) {
    const isDelta = entry.type.endsWith(":delta");
    if (this.seen.has(entry.id)) return;
    if (!isDelta) this.seen.add(entry.id);
    if (this.threadId && entry.thread_id !== this.threadId && !isForCard(entry)) return;
    const row = this[entry.type.replace(/^axon:agent:|:delta$/g, "")]?.(entry.payload, entry, isDelta);
    if (row) this.element.append(row);
    if (row && (this.most -= 1) < 0) this.element.firstChild.remove();
  }

  "user:message"({ content, attachments }) {
    return h(
      ".said",
      content.length > 4000 ? block(content) : content,
      attachments.map(({ name }) => h("span.chip", name)),
    );
  }

  message(payload, entry, isDelta) {
    return this.grow(payload, entry, isDelta, (body) => body);
  }

  thinking(payload, entry, isDelta) {
    return this.grow(payload, entry, isDelta, (body) => h("details.thinking", h("summary", "Thinking"), body));
  }

  grow({ content }, { id, run_id }, isDelta, wrap) {
    const isNew = !this.messages.has(id);
    if (isNew) this.messages.set(id, { text: "", run_id, body: h(".prose"), took: 0 });
    const message = this.messages.get(id);
    const draw = () => {
      const began = performance.now();
      fill(message.body, markdown(message.text));
      Object.assign(message, { timer: null, took: performance.now() - began });
    };
    message.text = isDelta ? message.text + content : content;
    message.body.classList.toggle("streaming", isDelta);
    if (isDelta) message.timer ??= setTimeout(draw, 30 + 8 * message.took);
    else (clearTimeout(message.timer), draw(), this.messages.delete(id));
    return isNew && (message.row = wrap(message.body));
  }

  "engine:retry"({ error }, { run_id }) {
    for (const [id, message] of this.messages)
      if (message.run_id === run_id) (message.row.remove(), this.messages.delete(id));
    return h("p.note", `Trying again, after ${error}`);
  }

  "thread:withheld"({ model }) {
    return h("p.note", `What ${model} refused is left out from now on`);
  }

  "thread:compacted"({ summary }) {
    return h("details.thinking", h("summary", "The earlier messages were summarized"), h(".prose", markdown(summary)));
  }

  "capsule:call"({ call_id, tool, name, args, within }) {
    const call = { isDelegation: tool === "builtin.call_agent", output: "", took: h("span.took"), body: h(".detail") };
    call.draw = () => {
      const parts = [["Arguments", args], ["Output", call.output || undefined], call.outcome ?? []];
      if (call.row.open)
        fill(
          call.body,
          parts.map(([title, value]) => value !== undefined && [h("h3", title), block(value)]),
        );
    };
    const summary = h("summary", h("span.dot"), h("code", name), h("span.brief", brief(args)), call.took);
    call.row = h(
      `details.call${within ? ".nested" : ""}`,
      { "data-state": "running", ontoggle: call.draw },
      summary,
      call.body,
    );
    this.calls.set(call_id, call);
    return call.row;
  }

  update(callId, state, change) {
    const call = this.calls.get(callId);
    if (!call) return;
    if (state) call.row.dataset.state = state;
    change?.(call);
    call.draw();
  }

  "capsule:stdout"({ call_id, data }) {
    const text = typeof data === "string" ? data : `${asText(data)}\n`;
    this.update(call_id, null, (call) => (call.output = (call.output + text).slice(-LONGEST_OUTPUT)));
  }

  "capsule:stderr"(payload) {
    this["capsule:stdout"](payload);
  }

  "capsule:result"({ call_id, ok, data, error, duration_ms, cut }) {
    const isParked = cut && [...this.cards.values()].some((card) => card.isOpen && card.lasts);
    if (isParked && this.calls.get(call_id)?.isDelegation) return this.update(call_id, "awaiting_approval");
    this.update(call_id, ok ? "succeeded" : cut ? "interrupted" : "failed", (call) => {
      call.outcome = ok ? ["Result", data] : ["Error", error];
      fill(call.took, ok ? "" : cut ? "interrupted · " : "failed · ", duration(duration_ms));
    });
  }

  "capsule:denied"({ call_id, layer, rule }) {
    this.update(
      call_id,
      "denied",
      (call) => ((call.outcome = ["Denied", `By ${layer}: ${rule}`]), fill(call.took, "denied")),
    );
  }

  "capsule:start"({ call_id }) {
    this.update(call_id, "running");
  }

  "capsule:escalating"(payload, entry) {
    this.update(payload.call_id, "awaiting_approval");
    const card = Object.assign(new ApprovalCard(payload.approval_id, payload), {
      runId: entry.run_id,
      lasts: payload.lasts,
    });
    this.cards.set(payload.approval_id ?? entry.id, card);
    return card.element;
  }

  "capsule:decision"({ approval_id, approved, by, reason }) {
    this.cards.get(approval_id)?.close(approved ? "approved" : "rejected", `by ${by}${reason ? `: ${reason}` : ""}`);
  }

  "ui:ask"(payload, entry) {
    const card = Object.assign(new QuestionCard(entry.id, payload), { runId: entry.run_id, lasts: payload.lasts });
    this.cards.set(entry.id, card);
    return card.element;
  }

  "ui:reply"({ ask_id, option, value }) {
    const card = this.cards.get(ask_id);
    card?.close("answered", asText(option === null ? value : card.options[option]));
  }

  "wait:set_aside"({ wait_id, event_id, reason }) {
    if (event_id) return h("p.note", `An event was set aside: ${reason}`);
    this.cards.get(wait_id)?.reopen(reason);
  }

  "ui:answer"({ ask_id, selected, timeout, unavailable, cancelled }) {
    const why = timeout ? "Nobody answered in time." : unavailable ? "Nobody was there to ask." : "";
    if (why || cancelled) this.cards.get(ask_id)?.close("unanswered", why);
    else this.cards.get(ask_id)?.close("answered", asText(selected));
  }

  "script:stdout"({ data }) {
    const last = this.element.lastChild;
    if (!last?.classList.contains("printed") || last.childNodes.length > 500)
      return h("pre.printed", data.slice(0, LONGEST_OUTPUT));
    last.append(data.slice(0, LONGEST_OUTPUT));
  }

  "pathway:start"({ kind, name, args }, { run_id }) {
    const isNew = !this.runs.has(run_id);
    this.runs.set(run_id, kind);
    return isNew && kind === "script" && h("p.divider", h("span", "script ", h("code", name), " ", brief(args)));
  }

  "pathway:complete"(payload, entry) {
    const isShown = this.runs.get(entry.run_id) !== "turn" && this.runs.has(entry.run_id) && payload.output !== null;
    return this.end(payload, entry, isShown && h(".result", h("h3", "Result"), block(payload.output)));
  }

  "pathway:error"(payload, entry) {
    return this.end(payload, entry, h("p.failure", payload.error));
  }

  "pathway:abort"(payload, entry) {
    return this.end(payload, entry, h("p.note", payload.reason));
  }

  /** An approval or a question has its card. Nothing else would show why a chat has stopped. */
  "pathway:paused"({ waits }, { run_id }) {
    this.sweep(run_id, true);
    const line = this.threadId && firstWait(waits.filter(({ kind }) => kind === "event" || kind === "timer"));
    return line && h("p.note", line);
  }

  end({ usage, duration_ms, cut, interrupted }, { run_id, type }, outcome) {
    if (run_id.includes(".") && type === "pathway:complete") return null;
    this.sweep(run_id, cut && (interrupted || type === "pathway:error"));
    if (run_id.includes(".")) return null;
    const used = [duration(duration_ms), tokens(usage) && `${tokens(usage)} tokens`, cost(usage)].filter(Boolean);
    return h(
      ".ending",
      outcome,
      this.threadId && h("p.meta", `${used.join(" · ")} · `, h("a", { href: link("runs", run_id) }, "Trace")),
    );
  }

  /** What the run was still asking is moot, unless it outlasts such a stop. */
  sweep(runId, canResume) {
    for (const [id, card] of this.cards) {
      if (card.isOpen && `${card.runId}.`.startsWith(`${runId}.`) && !(canResume && card.lasts))
        card.close("unanswered");
      if (!card.isOpen && !card.lasts) this.cards.delete(id);
    }
    for (const [id, { row }] of canResume ? [] : this.calls)
      if (id.startsWith(`${runId}.`) && /running|awaiting/.test(row.dataset.state)) row.dataset.state = "cancelled";
    for (const message of this.messages.values())
      if (message.run_id === runId) message.body.classList.remove("streaming");
  }
}
