// The box in which a message is written, and its draft.

import { fileLabel } from "./attachments.js";
import { act, fill, h, icon, iconButton } from "./dom.js";

const NOTHING = { text: "", files: [] };
const keyOf = (chatId) => `axon.draft.${chatId ?? "new"}`;
const filesByKey = new Map(); // A browser cannot store these, so they last only until a reload.

function loadDraft(chatId) {
  const key = keyOf(chatId);
  return { text: sessionStorage.getItem(key) ?? "", files: filesByKey.get(key) ?? [] };
}

/** A draft is its tab's own, so what one window has sent never turns up in another. A chat's versions share it. */
function saveDraft(chatId, { text, files }) {
  const key = keyOf(chatId);
  filesByKey.set(key, files);
  sessionStorage.removeItem(key); // If the text is too long to store, no older draft stays in its place.
  if (text) sessionStorage.setItem(key, text);
}

/** Enter sends, except on a touch screen, where it is the only way to start a line. */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

export class Composer {
  #files = [];
  #sent = Promise.resolve();

  /** If `onSend` throws, the message comes back to the box. */
  constructor(chatId, { onSend, onStop }) {
    Object.assign(this, { chatId, onSend });
    this.box = h("textarea", {
      rows: 1,
      "aria-label": "Message",
      "data-focus": true,
      onkeydown: submitOnEnter,
      oninput: () => saveDraft(this.chatId, this.#draft),
      onpaste: (event) => this.#paste(event),
    });
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.addEventListener("change", () => {
      this.#attach(picker.files);
      picker.value = "";
    });
    this.fileList = h(".files");
    // Stop has a place of its own, so that a second click on Send cannot land on it.
    this.stop = iconButton(".round", "stop", "Stop", onStop);
    this.element = h(
      "form.composer",
      {
        onsubmit: (event) => this.#submit(event),
        ondragover: (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
        ondrop: (event) => this.#drop(event),
      },
      this.fileList,
      picker,
      iconButton(".quiet", "attach", "Attach files", () => picker.click()),
      this.box,
      this.stop,
      h("button.round.primary", { "aria-label": "Send" }, icon("send")),
    );
    this.#set(loadDraft(chatId));
  }

  get #draft() {
    return { text: this.box.value, files: this.#files };
  }

  show({ placeholder, canStop }) {
    if (!canStop && document.activeElement === this.stop) this.box.focus();
    this.stop.hidden = !canStop;
    this.box.placeholder = placeholder;
  }

  /** The draft goes with it, as when a new chat gets its id. */
  moveTo(chatId) {
    saveDraft(this.chatId, NOTHING);
    this.chatId = chatId;
    saveDraft(chatId, this.#draft);
  }

  /** Puts a message that could not be sent before whatever has been typed since. */
  putBack({ text, files }) {
    this.#set({ text: [text, this.box.value].filter(Boolean).join("\n\n"), files: [...files, ...this.#files] });
  }

  /** The box is emptied at once, so a second click finds nothing to send. Messages go in the order written. */
  #submit(event) {
    event.preventDefault();
    const message = this.#draft;
    if (!message.text.trim() && !message.files.length) return;
    this.#set(NOTHING);
    this.#sent = this.#sent.then(() => act(this.element, () => this.#send(message)));
  }

  async #send(message) {
    try {
      await this.onSend(message);
    } catch (error) {
      this.putBack(message);
      throw error;
    }
  }

  #set({ text, files }) {
    this.box.value = text;
    this.#setFiles(files);
  }

  /** Cells that are copied from a spreadsheet come as text and as a picture. The text is what was meant. */
  #paste({ clipboardData }) {
    if (!clipboardData.types.includes("text/plain")) this.#attach(clipboardData.files);
  }

  #drop(event) {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    this.#attach(event.dataTransfer.files);
  }

  #attach(files) {
    this.#setFiles([...this.#files, ...files]);
    this.box.focus();
  }

  #setFiles(files) {
    const remove = (file) => {
      this.#setFiles(files.filter((other) => other !== file));
      this.box.focus();
    };
    const chip = (file) =>
      h(
        "span.file",
        fileLabel(file),
        iconButton(".quiet", "close", `Remove ${file.name}`, () => remove(file)),
      );
    this.#files = files;
    fill(this.fileList, files.map(chip));
    saveDraft(this.chatId, this.#draft);
  }
}
