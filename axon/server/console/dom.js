// Elements and formats. Text only ever enters the page as a text node.

export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#i-${name}`);
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  svg.append(use);
  return svg;
}

let toastTimer;
export function toast(error) {
  if (error.name === "AbortError") return;
  const box = fill(document.getElementById("toast"), h("p", error.message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(box), 8000);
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

export const button = (spec, label, action) =>
  h(`button${spec}`, { type: "button", onclick: (event) => act(event.currentTarget, action) }, label);
export const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
export const header = (title, ...more) => h("header.bar", h("h1", { tabindex: -1 }, title), more);
export const empty = (title, ...hint) => h(".empty", h("h2", title), h("p", hint));
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => (value ? h("div", h("dt", name), h("dd", value)) : null)),
  );

const WORDS = { awaiting_approval: "needs approval" };
export const status = (state) => h("span.status", { "data-state": state }, WORDS[state] ?? state);

const LONGEST_SHOWN = 100_000;
export const asText = (value, indent) => (typeof value === "string" ? value : JSON.stringify(value, null, indent));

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

/** Spells out the characters that hide or reorder text. */
export const visible = (text) =>
  text.replace(/(?![ \n\t])[\p{C}\p{Z}]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

export function brief(args) {
  if (args?.constructor !== Object) return args == null ? "" : asText(args).slice(0, 200);
  return Object.entries(args)
    .slice(0, 8)
    .map(([name, value]) => `${name}: ${asText(value).slice(0, 120)}`)
    .join(", ");
}

export function duration(ms) {
  if (ms == null) return "";
  const [size, unit] = [
    [864e5, "d"],
    [36e5, "h"],
    [6e4, "min"],
    [1e3, "s"],
  ].find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(ms < 10 * size ? 1 : 0))} ${unit}`;
}

export function ago(ms) {
  const date = new Date(ms);
  const past = Date.now() - ms;
  const text =
    past > 7 * 864e5 || past < -6e4 ? date.toLocaleDateString() : `${duration(past).replace(/\.\d/, "")} ago`;
  return h(
    "time",
    { datetime: date.toISOString(), title: date.toLocaleString() },
    Math.abs(past) < 6e4 ? "just now" : text,
  );
}

export const tokens = (usage) =>
  usage && usage.input_tokens + usage.output_tokens ? (usage.input_tokens + usage.output_tokens).toLocaleString() : "";
export const cost = (usage) => (usage?.cost_usd ? `$${usage.cost_usd.toFixed(usage.cost_usd < 1 ? 4 : 2)}` : "");
