// Elements. Text only ever enters the page as a text node.

import { asText } from "./format.js";

const LONGEST_SHOWN = 100_000;
const TOAST_MS = 8000;
const STATE_WORDS = { awaiting_approval: "needs approval" };

/** An element from a spec such as "a.row", then its attributes if it has any, and its children. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElement(tag || "div"), classes, rest);
}

/** The same for an element of SVG. */
export function svg(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function build(element, classes, rest) {
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** Replaces an element's children. Lists are flattened, and null, false and empty strings are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

export const icon = (name) => svg("svg.icon", { "aria-hidden": "true" }, svg("use", { href: `#i-${name}` }));

let toastTimer;
export function toast(error) {
  if (error.name === "AbortError") return;
  const box = fill(document.getElementById("toast"), h("p", error.message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(box), TOAST_MS);
}

/** Runs what a control does, and keeps that control from doing it twice meanwhile. */
export async function act(control, action) {
  if (control.getAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  try {
    await action();
  } catch (error) {
    toast(error);
  } finally {
    control.removeAttribute("aria-busy");
  }
}

/** A place for an error that should stay beside its controls. `catching` wraps an action, to show its error there. */
export function problemBox() {
  const element = h(".problem", { role: "alert" });
  const show = (message) => fill(element, message && h("p.failure", message));
  const catching = (action) => async () => {
    show(null);
    try {
      await action();
    } catch (error) {
      show(error.message);
    }
  };
  return { element, show, catching };
}

export const button = (spec, label, action) =>
  h(`button${spec}`, { type: "button", onclick: (event) => act(event.currentTarget, action) }, label);

export const iconButton = (spec, name, label, action) =>
  Object.assign(button(spec, [icon(name), h("span.unseen", label)], action), { title: label });

export function form(spec, action, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    act(event.currentTarget, action);
  };
  return h(`form${spec}`, { onsubmit }, children);
}

/** A modal form, which closes once its action has worked. */
export function dialog({ title, content, submit, action }) {
  const problem = problemBox();
  const run = async () => {
    await action();
    element.close();
  };
  const footer = h(
    "footer",
    button("", "Cancel", () => element.close()),
    submit,
  );
  const body = form(".card", problem.catching(run), h("h2", title), content, problem.element, footer);
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, body);
  document.querySelector("main").append(element);
  element.showModal();
}

export const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
export const header = (title, ...more) => h("header.bar", h("h1", { tabindex: -1 }, title), more);
export const empty = (title, ...hint) => h(".empty", h("h2", title), h("p", hint));
export const page = (...children) => h(".scroller", h(".page", children));
export const status = (state) => h("span.status", { "data-state": state }, STATE_WORDS[state] ?? state);
export const runStatus = (run) => status(run.stopping ? "stopping" : run.status);
export const principalChip = (principal) => principal !== "operator" && h("span.chip", principal);

/** The header of an item's page, with the way back to its list. */
export function itemHeader(list, title, ...more) {
  const onclick = (event) => {
    if (!history.state?.from?.startsWith(link(list))) return;
    event.preventDefault();
    history.back(); // That list has its filters and its place.
  };
  const bar = header(title, more);
  bar.prepend(h("a.back", { href: link(list), "aria-label": `Back to ${list}`, onclick }, icon("back")));
  return bar;
}

/** Labelled values. Those that are empty are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function table(titles, rows) {
  const cells = (tag, row) =>
    h(
      "tr",
      row.map((cell) => h(tag, cell)),
    );
  const body = h(
    "tbody",
    rows.map((row) => cells("td", row)),
  );
  return h(".table", { tabindex: 0 }, h("table", h("thead", cells("th", titles)), body));
}

/** A value as preformatted text. */
export function block(value) {
  const text = asText(value, 2) ?? "";
  const pre = h("pre", { tabindex: 0 }, text.slice(0, LONGEST_SHOWN));
  if (text.length > LONGEST_SHOWN)
    pre.append(
      "\n",
      button(".quiet", "Show all", () => fill(pre, text)),
    );
  return pre;
}

/** A moment by the clock. The year is shown only if it is not this one. */
export function clock(ms) {
  const date = new Date(ms);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const text = date.toLocaleString(undefined, {
    year,
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
  });
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, text);
}
