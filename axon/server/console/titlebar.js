// The bar above a chat: its title and versions, with Rename and Delete.

import { request } from "./api.js";
import { dialog, fill, h, header, icon, iconButton, link } from "./dom.js";

const LONGEST_TITLE = 256;

const titleOf = (thread) => thread.title || thread.name || "Chat";

function rename(feed) {
  const input = h("input", { type: "text", value: feed.thread.title, maxlength: LONGEST_TITLE });
  dialog({
    title: "Rename this chat",
    content: h("label.field", h("span", "Title"), input, h("small.dim", "With none, the first message is the title.")),
    submit: h("button.primary", "Save"),
    action: async () => {
      await request(`threads/${feed.thread.id}`, { method: "PATCH", body: { title: input.value.trim() || null } });
      await feed.refresh();
    },
  });
  input.select();
}

function remove({ thread }) {
  dialog({
    title: "Delete this chat?",
    content: h("p", `“${titleOf(thread)}” goes for good, with all its versions. Its unfinished runs are cancelled.`),
    submit: h("button.danger", "Delete"),
    action: async () => {
      await request(`threads/${thread.id}`, { method: "DELETE" });
      location.replace(link("chat"));
    },
  });
}

function versionLinks({ thread, versions }) {
  const index = versions.indexOf(thread.id);
  const to = (id, name, label) => h("a", id ? { href: link("chat", id), "aria-label": label } : {}, icon(name));
  return [
    to(versions[index - 1], "back", "Previous version"),
    h("span", h("span.unseen", "Version "), `${index + 1} of ${versions.length}`),
    to(versions[index + 1], "forward", "Next version"),
  ];
}

export class TitleBar {
  #versions = h("span.versions");
  #tools = h("span.chat-tools");
  #shown = null;

  constructor(project, agentPicker) {
    this.project = project;
    const onclick = () => location.hash === link("chat") && dispatchEvent(new Event("hashchange"));
    const newChat = h("a.button.new-chat", { href: link("chat"), onclick }, icon("plus"), h("span", "New chat"));
    this.element = header("Chat", this.#versions, this.#tools, agentPicker, newChat);
  }

  /** It changes only what has changed, so that no control loses the focus. */
  show(feed) {
    const title = titleOf(feed.thread);
    const shown = JSON.stringify([title, feed.versions]);
    if (shown === this.#shown) return;
    if (this.#shown === null)
      fill(
        this.#tools,
        iconButton(".quiet", "edit", "Rename chat", () => rename(feed)),
        iconButton(".quiet", "delete", "Delete chat", () => remove(feed)),
      );
    this.#shown = shown;
    fill(this.element.querySelector("h1"), title);
    document.title = `${title} · ${this.project.name}`;
    fill(this.#versions, feed.versions.length > 1 && versionLinks(feed));
  }
}
