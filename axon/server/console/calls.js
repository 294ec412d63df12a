// The row of one tool call.

import { block, fill, h } from "./dom.js";
import { asText, brief, duration, joined } from "./format.js";

export const LONGEST_OUTPUT = 200_000;
const WORDS = { awaiting_approval: "needs approval", running: "", succeeded: "" };

export class CallRow {
  #args;
  #output = "";
  #outcome = [];
  #summary = h("span.took");
  #body = h(".detail");

  constructor({ tool, name, args, within }, runId) {
    this.runId = runId;
    this.isDelegation = tool === "builtin.call_agent";
    this.#args = args;
    this.row = h(
      `details.call${within ? ".nested" : ""}`,
      { ontoggle: () => this.#draw() },
      h("summary", h("span.dot"), h("code", name), h("span.brief", brief(args)), this.#summary),
      this.#body,
    );
    this.setState("running");
  }

  get isOpen() {
    return this.state === "running" || this.state === "awaiting_approval";
  }

  setState(state, durationMs) {
    this.state = state;
    this.row.dataset.state = state;
    fill(this.#summary, joined(WORDS[state] ?? state, duration(durationMs)));
    this.#draw();
  }

  print(data) {
    const text = typeof data === "string" ? data : `${asText(data)}\n`;
    this.#output = (this.#output + text).slice(-LONGEST_OUTPUT);
    this.#draw();
  }

  finish({ ok, data, error, duration_ms, cut }) {
    this.#outcome = ok ? ["Result", data] : ["Error", error];
    if (ok) this.setState("succeeded", duration_ms);
    else this.setState(cut ? "interrupted" : "failed", duration_ms);
  }

  deny({ layer, rule, rejected }) {
    this.#outcome = ["Denied", `By ${layer}: ${rule}`];
    this.setState(rejected ? "rejected" : "denied");
  }

  /** The details are drawn only while they are open, since most never are. */
  #draw() {
    if (!this.row.open) return;
    const parts = [["Arguments", this.#args], ["Output", this.#output || undefined], this.#outcome];
    fill(
      this.#body,
      parts.map(([title, value]) => value !== undefined && [h("h3", title), block(value)]),
    );
  }
}
