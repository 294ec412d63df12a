// The rows of what a user and the agent say.

import { downloadButtons, fileLabel } from "./attachments.js";
import { submitOnEnter } from "./composer.js";
import { block, button, fill, form, h, iconButton } from "./dom.js";
import { markdown } from "./markdown.js";

const LONGEST_PLAIN = 4000;

const bubble = (text) => text && h(".said", text.length > LONGEST_PLAIN ? block(text) : text);

/** With `onEdit`, the message can be changed in its place. */
export function userMessage(entry, onEdit) {
  const row = h(".message");
  const edit = onEdit && iconButton(".quiet.edit", "edit", "Edit", showEditor);

  function show() {
    return fill(row, h(".files", downloadButtons(entry)), h(".line", edit, bubble(entry.payload.content)));
  }

  function showEditor() {
    const leave = () => {
      show();
      edit.focus();
    };
    const required = !entry.payload.attachments.length;
    const box = h("textarea", { "aria-label": "New text", required, onkeydown: submitOnEnter });
    const editor = form(
      ".editor",
      () => onEdit(entry, box.value),
      box,
      h("small.dim", "The chat goes on from here, as a new version."),
      button("", "Cancel", leave),
      h("button.primary", "Save"),
    );
    box.value = entry.payload.content;
    editor.addEventListener("keydown", ({ key }) => key === "Escape" && leave());
    row.lastChild.replaceWith(editor);
    box.focus();
  }

  return show();
}

/** A message that a busy thread has accepted, and that the model has not read yet. */
export function waitingMessage({ content, attachments }, onWithdraw) {
  const files = attachments.map((file) => h("span.file", fileLabel(file)));
  return h(
    ".message.waiting",
    h(".files", files),
    h(".line", bubble(content)),
    h("p.meta", "Waiting to be read", onWithdraw && [" · ", button(".link", "Withdraw", onWithdraw)]),
  );
}

/** The agent's text or its thinking, which grows as its deltas come. */
export class Reply {
  text = "";
  #body = h(".prose");
  #timer = null;
  #drawMs = 0;

  constructor(runId, isThinking) {
    this.runId = runId;
    this.row = isThinking ? h("details.thinking", h("summary", "Thinking"), this.#body) : h(".reply", this.#body);
  }

  /** The longer a drawing takes, the longer the next is put off. */
  grow(text) {
    this.text += text;
    this.#body.classList.add("streaming");
    this.#timer ??= setTimeout(() => this.#draw(), 30 + 8 * this.#drawMs);
  }

  finish({ content, partial }) {
    clearTimeout(this.#timer);
    this.text = content;
    this.#body.classList.remove("streaming");
    this.#draw();
    if (partial) this.row.append(h("span.chip.stopped", "Stopped here"));
  }

  #draw() {
    const began = performance.now();
    fill(this.#body, markdown(this.text));
    this.#timer = null;
    this.#drawMs = performance.now() - began;
  }
}
