// What the project offers, and a form to run a script or a tool.

import { get, post } from "./api.js";
import { button, empty, facts, fill, form, h, header, itemHeader, link, problemBox, status } from "./dom.js";
import { schemaForm } from "./fields.js";

const effect = (item) => item.effect && h("span.chip", { "data-effect": item.effect }, item.effect);
const standing = (item) =>
  item.state === "filtered" ? (item.verdict === "deny" ? "denied" : (item.lifecycle ?? "disabled")) : item.state;

export async function catalog({ signal }) {
  const found = await get("catalog", {}, signal);
  const isBuiltIn = (item) => item.name.startsWith("builtin.");
  const groups = {
    scripts: found.scripts,
    ...found,
    tools: found.tools.filter((item) => !isBuiltIn(item)),
    "built-in tools": found.tools.filter(isBuiltIn),
  };
  const row = (item) =>
    h(
      "li",
      h(
        "a.row",
        { href: link("catalog", item.kind, item.name) },
        h("span.title", h("code", item.name), h("span.about", item.description.split("\n")[0])),
        item.state !== "available" && status(standing(item)),
        effect(item),
      ),
    );
  const page = h(".page");
  function draw(text) {
    const words = text.toLowerCase().split(/\s+/);
    const fits = (item) => words.every((word) => `${item.name} ${item.description}`.toLowerCase().includes(word));
    const sections = Object.entries(groups)
      .map(([title, items]) => [title, items.filter(fits)])
      .filter(([, items]) => items.length);
    fill(
      page,
      sections.length
        ? sections.map(([title, items]) => [h("h2.section", title), h("ul.rows", items.map(row))])
        : empty("Nothing matches", "Try fewer words."),
    );
  }
  draw("");
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the catalog",
    oninput: (event) => draw(event.target.value),
  });
  return [header("Catalog", search), h(".scroller", page)];
}

function runForm({ kind, name, schema, verdict }) {
  const fields = schemaForm({ properties: {}, ...schema });
  const problem = problemBox();
  async function start() {
    const given = fields.read();
    if (!given) return;
    const { run_id } = await post("runs", { [kind]: name, args: given.value, wait: false, attended: true });
    location.hash = link("runs", run_id);
  }
  const warning = h("span.dim", ["ask", "confirm"].includes(verdict) ? "It will wait for your approval." : "");
  const footer = h("footer", warning, h("button.primary", `Run ${kind}`));
  return form(".card", problem.catching(start), fields.element, problem.element, footer);
}

export async function item({ id: kind, name, signal }) {
  const found = await get(`catalog/${encodeURIComponent(name)}`, { kind }, signal);
  const { contract = {}, schema } = found;
  const listed = ["model", "tools", "scripts", "prompts", "skills", "sub_agents", "secrets", "owner"].map((key) => [
    key.replace("_", "-"),
    [contract[key] ?? []].flat().join(", "),
  ]);
  const canRun = /tool|script/.test(kind) && /available|shadowed/.test(found.state) && !found.scripts_only;
  const isForScripts = /prompt|resource/.test(kind) || found.scripts_only;
  const toggle = async () => {
    await post(`modules/${encodeURIComponent(name)}/${contract.enabled ? "disable" : "enable"}`);
    dispatchEvent(new Event("hashchange"));
  };
  const bar = itemHeader(
    "catalog",
    [h("span.dim", `${kind} `), found.name],
    kind === "module" && button("", contract.enabled ? "Disable" : "Enable", toggle),
  );
  return [
    bar,
    h(
      ".scroller",
      h(
        ".column.stack",
        found.description && h("p.lede", found.description),
        facts([
          ["State", status(standing(found))],
          ["Effect", effect(found)],
          ["Durable", contract.durable && "yes"],
          ["Source", found.source && h("code", found.source)],
          ["Command", contract.command && h("code", contract.command.join(" "))],
          ["Variables", kind === "prompt" && Object.keys(schema?.properties ?? {}).join(", ")],
          ...listed,
        ]),
        found.reason && found.state !== "available" && h("p.failure", found.reason),
        found.scripts_only && found.state === "available" && h("p.dim", found.reason),
        canRun && runForm(found),
        found.usage && h("p.dim", isForScripts ? "From a script: " : "From a shell: ", h("code", found.usage)),
      ),
    ),
  ];
}
