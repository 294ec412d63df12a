// The dialog that resumes a run, with the options of `axon resume`.

import { announceChange, post } from "./api.js";
import { button, dialog, fill, h, problemBox } from "./dom.js";

const SWITCHES = {
  retry_failed: ["Retry failed items", "Also retries the failures that the script caught."],
  force: ["Force", "Goes on even if a durable script now asks for other things than it did."],
};
const LIMITS = { max_tokens: "Most tokens", max_cost: "Most dollars", timeout: "Most seconds" };

/** A run that has succeeded goes on only to retry its failed items. */
export function showResume(runId, { hasSucceeded }) {
  const path = `runs/${runId}/resume`;
  const inputs = {};
  const switches = Object.entries(SWITCHES).map(([name, [label, hint]]) => {
    inputs[name] = h("input", { type: "checkbox" });
    return h(".field", h("label.check", inputs[name], label), h("small.dim", hint));
  });
  const limits = Object.entries(LIMITS).map(([name, label]) => {
    const step = name === "max_tokens" ? 1 : "any";
    inputs[name] = h("input", { type: "number", min: 0, step, placeholder: "as before" });
    return h("label.field", h("span", label), inputs[name]);
  });
  inputs.retry_failed.checked = hasSucceeded;
  const valueOf = (input) => (input.type === "checkbox" ? input.checked : Number(input.value));

  const problem = problemBox();
  const verdict = h("span.dim", { role: "status" });
  async function check() {
    fill(verdict);
    await post(path, { check: true });
    fill(verdict, "It would go on.");
  }

  // A check is of a plain resume, so it would mislead about one with a switch.
  const checkButton = button("", "Check first", problem.catching(check));
  const switchBoxes = Object.keys(SWITCHES).map((name) => inputs[name]);
  function offerCheck() {
    checkButton.hidden = switchBoxes.some(({ checked }) => checked);
    fill(verdict);
  }
  for (const box of switchBoxes) box.addEventListener("change", offerCheck);
  offerCheck();

  dialog({
    title: "Resume this run",
    content: [
      h("p.dim", "Finished work comes from the log. The limits count what the run has used so far."),
      switches,
      h(".limits", limits),
      h(".check", checkButton, verdict),
      problem.element,
    ],
    submit: h("button.primary", "Resume"),
    action: async () => {
      const options = Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, valueOf(input)]));
      await post(path, { ...options, wait: false, attended: true });
      announceChange();
    },
  });
}
