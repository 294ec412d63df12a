// Values as text.

const UNITS = [
  [864e5, "d"],
  [36e5, "h"],
  [6e4, "min"],
  [1e3, "s"],
];

export const asText = (value, indent) => (typeof value === "string" ? value : JSON.stringify(value, null, indent));

/** Spells out the characters that hide or reorder text. */
export const visible = (text) =>
  text.replace(/(?![ \n\t])[\p{C}\p{Z}]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

/** Arguments on one line. */
export function brief(args) {
  if (args?.constructor !== Object) return args == null ? "" : asText(args).slice(0, 200);
  return Object.entries(args)
    .slice(0, 8)
    .map(([name, value]) => `${name}: ${asText(value).slice(0, 120)}`)
    .join(", ");
}

export function duration(ms) {
  if (ms == null) return "";
  const [size, unit] = UNITS.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(ms < 10 * size ? 1 : 0))} ${unit}`;
}

export const shortDate = (ms) => new Date(ms).toLocaleDateString(undefined, { month: "short", day: "numeric" });

export function tokens(usage) {
  const count = usage ? usage.input_tokens + usage.output_tokens : 0;
  return count ? count.toLocaleString() : "";
}

/** Empty if it is nothing, or unknown. */
export const cost = (usage) => (usage?.cost_usd ? `$${usage.cost_usd.toFixed(usage.cost_usd < 1 ? 4 : 2)}` : "");

/** A cost that is never empty. */
export const price = (usage) => (usage?.cost_usd === null ? "unknown" : cost(usage) || "$0");

/** The parts that are not empty, on one line. */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
