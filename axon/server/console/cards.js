// What a run asks of a person: an approval, or an answer.

import { announceChange, parse, post } from "./api.js";
import { button, fill, form, h, problemBox, status } from "./dom.js";
import { schemaForm } from "./fields.js";
import { asText, visible } from "./format.js";

const IN_DIFF = ["content", "old_string", "new_string"];
const DIFF_LINES = { "+": ".added", "-": ".removed", "@": ".hunk" };
const LOOKS_LIKE_JSON = /^$|^[\s"[{]|\s$|^(null|true|false|[-+.\deE]+)$/;

/** Text keeps its quotes where it could be taken for another value. */
const exactly = (value) =>
  typeof value === "string" && !LOOKS_LIKE_JSON.test(value) ? value : JSON.stringify(value, null, 2);

function argumentList(args, skipped = []) {
  const pairs = args?.constructor === Object ? Object.entries(args) : [["arguments", args]];
  const shown = pairs.filter(([name]) => !skipped.includes(name));
  if (!shown.length) return null;
  return h(
    "dl.arguments",
    shown.map(([name, value]) => [h("dt", visible(name)), h("dd", visible(exactly(value)))]),
  );
}

function diffView(diff) {
  const lines = diff.split("\n").slice(2);
  const lineView = (line) => h(`span${DIFF_LINES[line[0]] ?? ""}`, `${visible(line)}\n`);
  return h("pre.diff", { tabindex: 0 }, lines.map(lineView));
}

const byWhom = (by, detail) => `by ${by}${detail ? `: ${detail}` : ""}`;

/** A card learns how it ended from the log's entries, wherever it was decided. */
class Card {
  isOpen = true;
  footer = h("footer");
  problem = problemBox();
  #applied = new Set();

  /** Takes in an entry about this card, once. */
  apply({ id, type, payload }) {
    if (this.#applied.has(id)) return;
    this.#applied.add(id);
    this[type]?.(payload);
  }

  /** Replaces the controls with how it ended. */
  close(state, note) {
    const hadFocus = this.element.contains(document.activeElement);
    this.isOpen = false;
    this.element.classList.add("closed");
    this.problem.show(null);
    fill(this.footer, status(state), note && h("span.dim", note));
    if (hadFocus) this.element.focus({ preventScroll: true });
  }

  /** Its run no longer waits for it. */
  lapse(runStatus) {
    if (this.isOpen) this.close("unanswered", `Its run no longer waits. It is ${runStatus.replace("_", " ")}.`);
  }
}

export class ApprovalCard extends Card {
  #outcome = h(".outcome");
  #isApproved = false;

  constructor(id, { tool, args, layer, rule, diff, repeat, decider }, about) {
    super();
    this.id = id;
    if (id) fill(this.footer, this.#controls(repeat));
    const asked = decider === "principal" ? " needs confirming, by its user or by you" : " needs approval";
    this.element = h(
      "section.card.approval",
      { tabindex: -1, "aria-label": `Approval of ${tool}` },
      h("h2", h("code", tool), h("span", asked)),
      h("p.dim", about && [about, " · "], `${layer}: ${rule}`),
      argumentList(args, diff ? IN_DIFF : []),
      diff && [diffView(diff), h("details", h("summary", "All the arguments"), argumentList(args))],
      this.problem.element,
      this.footer,
      this.#outcome,
    );
  }

  #controls(wasCutOff) {
    const reason = h("input", { type: "text", placeholder: "Reason (optional)", "aria-label": "Reason" });
    const result = h("input", { type: "text", placeholder: "Its result, as JSON", "aria-label": "Result" });
    const decide = async (approved, more = {}) => {
      const body = { reason: reason.value.trim() || null, wait: false, attended: true, ...more };
      try {
        await post(`approvals/${this.id}/${approved ? "approve" : "reject"}`, body);
      } finally {
        announceChange();
      }
      if (this.isOpen) this["capsule:decision"]({ ...body, approved, by: "operator" });
    };
    const markAsDone = () =>
      decide(true, { done: true, result: result.value.trim() ? parse(result.value) : undefined });
    const { catching } = this.problem;
    return [
      reason,
      wasCutOff && [result, button("", "It took effect", catching(markAsDone))],
      button(
        "",
        "Reject",
        catching(() => decide(false)),
      ),
      button(
        ".primary",
        "Approve",
        catching(() => decide(true)),
      ),
    ];
  }

  "capsule:decision"({ approved, by, reason, role, done }) {
    this.#isApproved = approved && !done;
    if (role === "expiry") this.close("expired", reason);
    else if (done) this.close("approved", `as done already, ${byWhom(by, reason)}`);
    else this.close(approved ? "approved" : "rejected", byWhom(by, reason));
  }

  "capsule:result"({ ok, error, cut }) {
    if (!this.#isApproved) return;
    if (ok) fill(this.#outcome, h("p.dim", "The call succeeded."));
    else fill(this.#outcome, h("p.failure", `The call ${cut ? "was interrupted" : "failed"}: ${error}`));
  }

  "capsule:denied"({ layer, rule }) {
    if (this.#isApproved) fill(this.#outcome, h("p.failure", `The call was then denied, by ${layer}: ${rule}`));
  }
}

/** Each answer that a question can have, with its label, or null if the answer has to be typed. */
function choicesOf({ options, schema }) {
  if (schema?.type === "boolean") return [true, false].map((value) => [value ? "Yes" : "No", value]);
  return (schema ? schema.enum : options)?.map((value) => [asText(value), value]) ?? null;
}

export class QuestionCard extends Card {
  #refusals = 0;

  constructor(id, question, about) {
    super();
    this.id = id;
    this.options = question.options;
    const choice = ([label, value]) =>
      button(
        "",
        label,
        this.problem.catching(() => this.#answer(value)),
      );
    this.controls = choicesOf(question)?.map(choice) ?? this.#answerForm(question.schema);
    this.footer.classList.add("options");
    fill(this.footer, this.controls);
    this.element = h(
      "section.card.question",
      { tabindex: -1, "aria-label": "Question" },
      h("h2", question.message),
      about && h("p.dim", about),
      this.problem.element,
      this.footer,
    );
  }

  #answerForm(schema) {
    const fields = schemaForm(schema, "answer");
    const submit = async () => {
      const given = fields.read();
      if (given) await this.#answer(given.value);
    };
    return form(".answer", this.problem.catching(submit), fields.element, h("button.primary", "Answer"));
  }

  async #answer(selected) {
    const refusalsBefore = this.#refusals;
    try {
      await post(`questions/${this.id}/answer`, { selected, attended: true });
    } finally {
      announceChange();
    }
    const wasRefused = this.#refusals > refusalsBefore;
    if (this.isOpen && !wasRefused) this.close("answered", byWhom("operator", asText(selected)));
  }

  "ui:reply"({ by, option, value }) {
    this.close("answered", byWhom(by, asText(option === null ? value : this.options[option])));
  }

  "ui:answer"({ selected, timeout, unavailable, cancelled }) {
    if (timeout) this.close("expired", "Nobody answered in time.");
    else if (unavailable) this.close("unanswered", "Nobody was there to ask.");
    else if (cancelled) this.close("unanswered", "Its script stopped waiting.");
    else if (this.isOpen) this.close("answered", asText(selected));
  }

  /** The script has refused the last answer. The controls come back, with what was typed. */
  "wait:set_aside"({ reason }) {
    this.#refusals += 1;
    this.isOpen = true;
    this.element.classList.remove("closed");
    this.problem.show(`That answer does not fit: ${reason}`);
    fill(this.footer, this.controls);
  }
}
