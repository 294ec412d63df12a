// Signing in, the frame, and which view an address shows.

import { get, repeat, session } from "./api.js";
import { catalog, item } from "./catalog.js";
import { chat } from "./chat.js";
import { ignoreRepeatedClicks } from "./clicks.js";
import { act, button, empty, fill, h, header, icon, link } from "./dom.js";
import { approvals, inbox, runs, threads } from "./lists.js";
import { run } from "./run.js";

const VIEWS = {
  chat: [chat, chat],
  threads: [threads],
  runs: [runs, run],
  approvals: [approvals],
  catalog: [catalog, item],
};
const app = document.getElementById("app");
const root = document.documentElement;
let signedIn = new AbortController();

function signIn(complaint) {
  signedIn.abort();
  session.token = null;
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    session.token = token.value.trim().replace(/[^ -~]/g, "?");
    act(event.target, start);
  };
  fill(
    app,
    h(
      "main.gate",
      h(
        "form.card",
        { onsubmit },
        h("img", { src: "console/icon.svg", alt: "" }),
        h("h1", "Sign in to Axon"),
        h(
          "label.field",
          h("span", "The operator's token"),
          token,
          h(
            "small.dim",
            "It is ",
            h("code", "AXON_TOKEN"),
            ", or else in the project's ",
            h("code", ".agent/token"),
            ".",
          ),
        ),
        complaint && h("p.failure", { role: "alert" }, complaint),
        h("button.primary", "Sign in"),
      ),
    ),
  );
  token.focus();
}

function switchTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("axon.theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

async function start() {
  const linked = /^#token=(.+)/.exec(location.hash);
  if (linked) {
    session.token = linked[1];
    history.replaceState(null, "", link("chat"));
  }
  if (!session.token) return signIn();
  let project;
  try {
    project = await get("project");
  } catch (error) {
    if (error.status) return signIn(error.status === 401 ? "That token was not accepted." : error.message);
    return setTimeout(start, 1000); // As while `axon dev` restarts.
  }
  signedIn.abort();
  const { signal } = (signedIn = new AbortController());
  const [main, badge] = [h("main"), h("span.badge")];
  const tabs = Object.keys(VIEWS).map((name) =>
    h("a", { href: link(name), "data-view": name }, icon(name), h("span", name), name === "approvals" && badge),
  );
  const tool = (name, label, action) =>
    Object.assign(button(".quiet", [icon(name), h("span.unseen", label)], action), { title: label });
  const tools = h(
    ".tools",
    tool("theme", "Switch between light and dark", switchTheme),
    tool("leave", "Sign out", () => signIn()),
  );
  fill(
    app,
    h(".brand", h("img", { src: "console/icon.svg", alt: "" }), h("strong", project.name)),
    h("nav", { "aria-label": "Views" }, tabs),
    main,
    tools,
  );

  let leaving = new AbortController();
  async function show() {
    if (location.hash.startsWith("#token=")) return start();
    leaving.abort();
    const { signal: open } = (leaving = new AbortController());
    const [path, query] = location.hash.slice(2).split("?");
    const view = Object.hasOwn(VIEWS, path.split("/")[0]) ? path.split("/")[0] : "chat";
    for (const tab of tabs)
      tab.dataset.view === view ? tab.setAttribute("aria-current", "page") : tab.removeAttribute("aria-current");
    let content;
    try {
      const [, id, name] = path.split("/").map(decodeURIComponent);
      content = await (VIEWS[view][id ? 1 : 0] ?? VIEWS[view][0])({
        id,
        name,
        query: new URLSearchParams(query),
        project,
        signal: open,
      });
    } catch (error) {
      content = [header("Sorry"), empty("That cannot be shown", error.message)];
      if (error.isUnreachable) addEventListener("axon:reconnected", show, { signal: open });
    }
    if (open.aborted) return;
    fill(main, content);
    document.title = `${main.querySelector("h1").textContent} · ${project.name}`;
    (
      (!matchMedia("(pointer: coarse)").matches && main.querySelector("[data-focus]")) ||
      main.querySelector("h1")
    ).focus();
  }

  async function count() {
    const { items, hasMore } = await inbox(9, signal);
    fill(badge, items.length ? `${items.length}${hasMore ? "+" : ""}` : "");
  }

  signal.addEventListener("abort", () => leaving.abort());
  addEventListener("hashchange", show, { signal });
  addEventListener("axon:unauthorized", () => signIn("The token is no longer accepted."), { signal });
  show();
  count().catch(() => {});
  repeat(3000, signal, count);
}

if (localStorage.getItem("axon.theme")) root.dataset.theme = localStorage.getItem("axon.theme");
addEventListener("hashchange", () => !session.token && location.hash.startsWith("#token=") && start());
ignoreRepeatedClicks();
start();
