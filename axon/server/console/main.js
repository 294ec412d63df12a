// Signing in, the frame, and which view an address shows.

import { get, repeat, session } from "./api.js";
import { catalog, item } from "./catalog.js";
import { chat } from "./chat.js";
import { ignoreRepeatedClicks } from "./clicks.js";
import { empty, fill, form, h, header, icon, iconButton, link } from "./dom.js";
import { evals, oneEval } from "./evals.js";
import { inbox, readInbox } from "./inbox.js";
import { overview } from "./overview.js";
import { run } from "./run.js";
import { runs } from "./runs.js";
import { threads } from "./threads.js";

const MOST_COUNTED = 9; // Each comes with its arguments, which may be large.
const COUNT_MS = 3000;

// For each tab, its view, and that of one of its items.
const VIEWS = {
  chat: [chat, chat],
  threads: [threads],
  runs: [runs, run],
  inbox: [inbox],
  evals: [evals, oneEval],
  overview: [overview],
  catalog: [catalog, item],
};
const app = document.getElementById("app");
const root = document.documentElement;
let signedIn = new AbortController();

function signIn(complaint) {
  signedIn.abort();
  session.token = null;
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const submit = () => {
    session.token = token.value.trim().replace(/[^ -~]/g, "?");
    return start();
  };
  const hint = ["It is ", h("code", "AXON_TOKEN"), ", or else in the project's ", h("code", ".agent/token"), "."];
  const card = form(
    ".card",
    submit,
    h("img", { src: "console/icon.svg", alt: "" }),
    h("h1", "Sign in to Axon"),
    h("label.field", h("span", "The operator's token"), token, h("small.dim", hint)),
    complaint && h("p.failure", { role: "alert" }, complaint),
    h("button.primary", "Sign in"),
  );
  fill(app, h("main.gate", card));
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
  signedIn = new AbortController();
  showFrame(project, signedIn.signal);
}

function showFrame(project, signal) {
  const main = h("main");
  const badge = h("span.badge");
  const tab = (name) =>
    h("a", { href: link(name), "data-view": name }, icon(name), h("span", name), name === "inbox" && badge);
  const tabs = Object.keys(VIEWS).map(tab);
  const tools = h(
    ".tools",
    iconButton(".quiet", "theme", "Switch between light and dark", switchTheme),
    iconButton(".quiet", "leave", "Sign out", () => signIn()),
  );
  const brand = h(".brand", h("img", { src: "console/icon.svg", alt: "" }), h("strong", project.name));
  fill(app, brand, h("nav", { "aria-label": "Views" }, tabs), main, tools);

  let leaving = new AbortController();
  async function show(event) {
    if (location.hash.startsWith("#token=")) return start();
    if (event?.oldURL && !history.state) history.replaceState({ from: new URL(event.oldURL).hash }, "");
    leaving.abort();
    leaving = new AbortController();
    const open = AbortSignal.any([signal, leaving.signal]);
    const [path, query] = location.hash.slice(2).split("?");
    const [named, ...parts] = path.split("/");
    const tabName = Object.hasOwn(VIEWS, named) ? named : "chat";
    for (const each of tabs) each.ariaCurrent = each.dataset.view === tabName ? "page" : null;
    let content;
    try {
      const [id, name] = parts.map(decodeURIComponent);
      const view = (id && VIEWS[tabName][1]) || VIEWS[tabName][0];
      content = await view({ id, name, query: new URLSearchParams(query), project, signal: open });
    } catch (error) {
      content = [header("Sorry"), empty("That cannot be shown", error.message)];
      if (error.isUnreachable) addEventListener("axon:reconnected", show, { signal: open });
    }
    if (open.aborted) return;
    fill(main, content);
    const title = main.querySelector("h1");
    document.title = `${title.textContent} · ${project.name}`;
    const hasKeyboard = !matchMedia("(pointer: coarse)").matches;
    ((hasKeyboard && main.querySelector("[data-focus]")) || title).focus();
  }

  async function count() {
    const { items, hasMore } = await readInbox(MOST_COUNTED, signal);
    const isOver = hasMore || items.length > MOST_COUNTED;
    fill(badge, isOver ? `${MOST_COUNTED}+` : items.length || null);
  }

  addEventListener("hashchange", show, { signal });
  addEventListener("axon:unauthorized", () => signIn("The token is no longer accepted."), { signal });
  show();
  count().catch(() => {});
  repeat(COUNT_MS, signal, count);
}

if (localStorage.getItem("axon.theme")) root.dataset.theme = localStorage.getItem("axon.theme");
addEventListener("hashchange", () => !session.token && location.hash.startsWith("#token=") && start());
ignoreRepeatedClicks();
start();
