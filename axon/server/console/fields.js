// Form controls, made from a JSON Schema.

import { parse } from "./api.js";
import { asText, h } from "./dom.js";

/** A control for one argument, and a function that gives its value, or undefined to leave it out. */
export function field(name, schema, isRequired) {
  const options = (schema.anyOf ?? schema.oneOf ?? [schema]).filter(({ type }) => type !== "null");
  const { type, enum: choices } = options.length === 1 ? options[0] : {};
  const isJson = type === "array" || type === "object";
  const placeholder =
    "default" in schema ? asText(schema.default) : { array: '["a", "b"]', object: '{"key": "value"}' }[type];
  const common = { name, required: isRequired && type !== "boolean", spellcheck: "false" };
  let control, value;
  if (choices || type === "boolean") {
    const values = choices ?? [true, false];
    control = h(
      "select",
      common,
      !isRequired && h("option", placeholder ? `default (${placeholder})` : "not set"),
      values.map((each) => h("option", asText(each))),
    );
    value = () => values[control.selectedIndex - !isRequired];
  } else {
    const isNumber = type === "integer" || type === "number";
    control = isNumber
      ? h("input", { ...common, placeholder, type: "text" })
      : h("textarea", { ...common, placeholder, rows: 1 });
    value = () => {
      if (control.value === "") return undefined;
      if (options.every((each) => each.type === "string")) return control.value;
      try {
        return parse(control.value);
      } catch {
        if (isJson) throw new Error(`${name} takes JSON, such as ${placeholder}.`);
        return control.value;
      }
    };
  }
  const kind = [type && (isJson ? `${type}, as JSON` : type), isRequired && "required"].filter(Boolean).join(" · ");
  const label = h(
    "label.field",
    h("span", h("code", name), h("span.dim", kind)),
    control,
    schema.description && h("small.dim", schema.description),
  );
  return { name, label, value };
}

/** The controls for an object's properties, and a function that gives the object. */
export function fieldsOf(schema) {
  const fields = Object.entries(schema.properties ?? {}).map(([key, each]) =>
    field(key, each, schema.required?.includes(key) ?? false),
  );
  return {
    label: fields.map(({ label }) => label),
    value: () => Object.fromEntries(fields.map((each) => [each.name, each.value()])),
  };
}
