// What a run asks of a person: an approval, or an answer.

import { post } from "./api.js";
import { act, asText, button, fill, h, status, visible } from "./dom.js";
import { field, fieldsOf } from "./fields.js";

const IN_DIFF = ["content", "old_string", "new_string"];
const LINES = { "+": ".added", "-": ".removed", "@": ".hunk" };

/** Text keeps its quotes where it could be taken for another value. */
const exactly = (value) =>
  typeof value === "string" && !/^$|^[\s"[{]|\s$|^(null|true|false|[-+.\deE]+)$/.test(value)
    ? value
    : JSON.stringify(value, null, 2);

function argumentList(args, skipped = []) {
  const pairs = args?.constructor === Object ? Object.entries(args) : [["arguments", args]];
  const shown = pairs.filter(([name]) => !skipped.includes(name));
  return (
    (shown.length &&
      h(
        "dl.arguments",
        shown.map(([name, value]) => [h("dt", visible(name)), h("dd", visible(exactly(value)))]),
      )) ||
    null
  );
}

class Card {
  isOpen = true;

  /** Replaces the controls with how it ended. */
  close(state, note) {
    const hadFocus = this.element.contains(document.activeElement);
    this.isOpen = false;
    this.element.classList.add("closed");
    fill(this.footer, status(state), note && h("span.dim", note));
    if (hadFocus) this.element.focus({ preventScroll: true });
  }
}

export class ApprovalCard extends Card {
  constructor(id, { tool, args, layer, rule, diff, repeat }, about) {
    super();
    const reason = h("input", { type: "text", placeholder: "Reason (optional)", "aria-label": "Reason" });
    const result = h("input", { type: "text", placeholder: "Its result, as JSON", "aria-label": "Result" });
    const asDone = () => ({ done: true, result: result.value.trim() ? JSON.parse(result.value) : undefined });
    const decide = (verb, state, more) => async () => {
      const body = { reason: reason.value.trim() || null, wait: false, attended: true, ...more?.() };
      await post(`approvals/${id}/${verb}`, body);
      if (this.isOpen) this.close(state, reason.value);
      dispatchEvent(new Event("axon:decided"));
    };
    const lines = diff
      ?.split("\n")
      .slice(2)
      .map((line) => h(`span${LINES[line[0]] ?? ""}`, `${visible(line)}\n`));
    this.footer = h(
      "footer",
      id && [
        reason,
        repeat ? [result, button("", "It took effect", decide("approve", "approved", asDone))] : null,
        button("", "Reject", decide("reject", "rejected")),
        button(".primary", "Approve", decide("approve", "approved")),
      ],
    );
    this.element = h(
      "section.card.approval",
      { tabindex: -1, "aria-label": `Approval of ${tool}` },
      h("h2", h("code", tool), h("span", " needs approval")),
      h("p.dim", about && [about, " · "], `${layer}: ${rule}`),
      argumentList(args, diff ? IN_DIFF : []),
      diff && [
        h("pre.diff", { tabindex: 0 }, lines),
        h("details", h("summary", "All the arguments"), argumentList(args)),
      ],
      this.footer,
    );
  }
}

/** Each answer that a question can have, with its label, or null if the answer has to be typed. */
function choicesOf({ options, schema }) {
  if (schema?.type === "boolean") return [true, false].map((value) => [value ? "Yes" : "No", value]);
  return (schema ? schema.enum : options)?.map((value) => [asText(value), value]) ?? null;
}

export class QuestionCard extends Card {
  refusals = 0;

  constructor(id, question, about) {
    super();
    const answer = async (selected) => {
      const refusalsBefore = this.refusals;
      await post(`questions/${id}/answer`, { selected, attended: true });
      if (this.isOpen && this.refusals === refusalsBefore) this.close("answered", asText(selected));
      dispatchEvent(new Event("axon:decided"));
    };
    const choices = choicesOf(question);
    this.options = question.options;
    this.controls = choices
      ? choices.map(([label, value]) => button("", label, () => answer(value)))
      : answerForm(question.schema, answer);
    this.footer = h("footer.options", this.controls);
    this.element = h(
      "section.card.question",
      { tabindex: -1, "aria-label": "Question" },
      h("h2", question.message),
      about && h("p.dim", about),
      this.footer,
    );
  }

  /** The script has refused the last answer. The controls come back, with what was typed. */
  reopen(problem) {
    this.refusals += 1;
    this.isOpen = true;
    this.element.classList.remove("closed");
    fill(this.footer, h("p.failure", { role: "alert" }, `That answer does not fit: ${problem}`), this.controls);
  }
}

function answerForm(schema, answer) {
  const { label, value } = schema.properties ? fieldsOf(schema) : field("answer", schema, true);
  const onsubmit = (event) => (event.preventDefault(), act(form, () => answer(value())));
  const form = h("form.answer", { onsubmit }, label, h("button.primary", "Answer"));
  return form;
}
