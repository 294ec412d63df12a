// Form controls, made from a JSON Schema.
//
// A field is `{ element, read }`. `read` gives its value, or undefined to leave it out. If the field holds no such
// value, it shows why beside the control, and gives INVALID.

import { parse } from "./api.js";
import { button, fill, h, iconButton } from "./dom.js";
import { asText, joined } from "./format.js";

const INVALID = Symbol("invalid");
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
const NOT_SET = "not set";

let lastId = 0;

/** The controls for a schema. `read` gives `{ value }`, or null once it has put the focus on the first mistake. */
export function schemaForm(schema, name) {
  const place = { name, isRequired: true, root: schema };
  const field = resolve(schema, schema).properties
    ? properties(resolve(schema, schema), place)
    : fieldOf(schema, place);
  const element = h(".fields", field.element);
  function read() {
    const value = field.read();
    if (value !== INVALID) return { value };
    element.querySelector("[aria-invalid=true]")?.focus();
    return null;
  }
  return { element, read };
}

/** A schema with its reference followed, and with `isNullable` in place of a choice of null. */
function resolve(schema, root) {
  const { $ref, anyOf, oneOf, ...rest } = schema;
  if ($ref) return resolve({ ...root.$defs?.[$ref.split("/").at(-1)], ...rest }, root);
  const choices = anyOf ?? oneOf;
  if (!choices) return rest;
  const others = choices.filter(({ type }) => type !== "null");
  const isNullable = others.length < choices.length;
  return others.length === 1 ? resolve({ ...others[0], ...rest, isNullable }, root) : { ...rest, isNullable };
}

function fieldOf(given, place) {
  const schema = resolve(given, place.root);
  if (schema.enum || "const" in schema || schema.type === "boolean") return choiceField(schema, place);
  if (schema.type === "string") return textField(schema, place);
  if (schema.type === "integer" || schema.type === "number") return numberField(schema, place);
  if (schema.properties) return objectField(schema, place);
  if (schema.type === "array" && schema.items && !schema.prefixItems) return listField(schema, place);
  return jsonField(schema, place);
}

/** What a field gives when nothing has been entered. */
function nothing(schema, { isRequired }, remedy) {
  if (!isRequired) return undefined;
  if (schema.isNullable) return null;
  throw new Error(remedy);
}

const defaultOf = (schema) => (schema.default == null ? null : `default: ${asText(schema.default)}`);

function title(schema, { name, isRequired }, kind) {
  return [h("code", name), h("span.dim", joined(kind, schema.format, isRequired && "required"))];
}

/** Puts a control in its label. `convert` gives the value, or throws what is wrong with it. */
function labelled(schema, place, { kind, control, convert, extra }) {
  const problem = h("small.wrong", { id: `problem-${++lastId}` });
  const show = (message) => {
    fill(problem, message);
    control.setAttribute("aria-invalid", Boolean(message));
  };
  control.setAttribute("aria-describedby", problem.id);
  control.addEventListener("input", () => show(null));
  const label = h("label.field", h("span", title(schema, place, kind)), control);
  const element = h(".field", label, extra, problem, schema.description && h("small.dim", schema.description));
  function read() {
    show(null);
    try {
      return convert();
    } catch (error) {
      show(error.message);
      return INVALID;
    }
  }
  return { element, read };
}

/** Nothing is chosen at first, so that no value is sent which nobody picked. */
function choiceField(schema, place) {
  const values = schema.enum ?? ("const" in schema ? [schema.const] : [true, false]);
  const unset = place.isRequired && !schema.isNullable ? "Choose…" : (defaultOf(schema) ?? NOT_SET);
  const control = h(
    "select",
    h("option", unset),
    values.map((value) => h("option", asText(value))),
  );
  const convert = () =>
    control.selectedIndex ? values[control.selectedIndex - 1] : nothing(schema, place, "Choose a value.");
  return labelled(schema, place, { kind: schema.type, control, convert });
}

/** An empty box is an empty string, unless it could also mean no value. A checkbox then says which. */
function textField(schema, place) {
  const control = h("textarea", { rows: 1, spellcheck: "false", placeholder: defaultOf(schema) ?? "" });
  const canBeUnset = !place.isRequired || schema.isNullable;
  const isEmptyString = h("input", { type: "checkbox" });
  function convert() {
    const text = control.value;
    if (!text && canBeUnset && !isEmptyString.checked) return nothing(schema, place);
    const length = [...text].length;
    if (length < schema.minLength) throw new Error(`Give at least ${schema.minLength} characters.`);
    if (length > schema.maxLength) throw new Error(`Give at most ${schema.maxLength} characters.`);
    return text;
  }
  const extra = canBeUnset && h("label.check.if-empty", isEmptyString, "Send an empty string");
  control.placeholder ||= " "; // The style sheet finds an empty box by its placeholder.
  return labelled(schema, place, { kind: "text", control, convert, extra });
}

function numberField(schema, place) {
  const control = h("input", { type: "text", placeholder: defaultOf(schema) });
  const remedy = schema.type === "integer" ? "Give a whole number." : "Give a number, such as 1.5.";
  function convert() {
    const text = control.value.trim();
    if (!text) return nothing(schema, place, remedy);
    const number = Number(text);
    const fits = schema.type === "integer" ? Number.isInteger : Number.isFinite;
    if (!NUMBER.test(text) || !fits(number)) throw new Error(remedy);
    if (number < schema.minimum) throw new Error(`Give ${schema.minimum} or more.`);
    if (number > schema.maximum) throw new Error(`Give ${schema.maximum} or less.`);
    if (number <= schema.exclusiveMinimum) throw new Error(`Give more than ${schema.exclusiveMinimum}.`);
    if (number >= schema.exclusiveMaximum) throw new Error(`Give less than ${schema.exclusiveMaximum}.`);
    return parse(text);
  }
  return labelled(schema, place, { kind: schema.type, control, convert });
}

/** For what has no better control, such as a dict, a tuple or a union. */
function jsonField(schema, place) {
  const control = h("textarea", { rows: 1, spellcheck: "false", placeholder: defaultOf(schema) });
  const example = { object: '{"key": ...}', array: "[..., ...]" }[schema.type];
  const remedy = example ? `Give JSON, as ${example}` : "Give a value.";
  function convert() {
    if (!control.value) return nothing(schema, place, remedy);
    try {
      return parse(control.value);
    } catch {
      if (example) throw new Error(remedy);
      return control.value;
    }
  }
  return labelled(schema, place, { kind: example ? `${schema.type}, as JSON` : "JSON or text", control, convert });
}

/** Reads all the fields, so that each shows its own mistake. */
function readAll(fields) {
  const values = fields.map((field) => field.read());
  return values.includes(INVALID) ? INVALID : values;
}

function properties(schema, { root }) {
  const names = Object.keys(schema.properties);
  const isRequired = (name) => schema.required?.includes(name) ?? false;
  const fields = names.map((name) => fieldOf(schema.properties[name], { name, isRequired: isRequired(name), root }));
  function read() {
    const values = readAll(fields);
    return values === INVALID ? INVALID : Object.fromEntries(names.map((name, index) => [name, values[index]]));
  }
  return { element: fields.map((field) => field.element), read };
}

/** A group that may be left out has a checkbox, and its controls are made only then. So a type may hold itself. */
function group(schema, place, kind, makeContent) {
  const body = h(".fields");
  let content = null;
  const toggle = (isOn) => {
    content = isOn ? makeContent() : null;
    fill(body, content?.element);
  };
  const isOptional = !place.isRequired || schema.isNullable;
  const box = isOptional && h("input", { type: "checkbox", onchange: () => toggle(box.checked) });
  const legend = h("legend", h("label.check", box, title(schema, place, joined(kind, defaultOf(schema)))));
  toggle(!isOptional);
  const element = h("fieldset", legend, schema.description && h("small.dim", schema.description), body);
  return { element, read: () => (content ? content.read() : nothing(schema, place)) };
}

const objectField = (schema, place) => group(schema, place, "", () => properties(schema, place));

function listField(schema, place) {
  return group(schema, place, "list", () => {
    const fields = new Set();
    const rows = h(".fields");
    function add() {
      const field = fieldOf(schema.items, { ...place, name: "item", isRequired: true });
      const remove = () => {
        fields.delete(field);
        row.remove();
        addButton.focus();
      };
      const row = h(".item", field.element, iconButton(".quiet", "close", "Remove this item", remove));
      fields.add(field);
      rows.append(row);
      row.querySelector("input, select, textarea")?.focus();
    }
    const addButton = button(".add", `Add to ${place.name}`, add);
    return { element: [rows, addButton], read: () => readAll([...fields]) };
  });
}
