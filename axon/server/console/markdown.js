// Markdown as elements: CommonMark, with tables, strikethrough and bare links.
//
// markdown-it only parses. The elements are made here from its tokens, so no HTML is ever parsed: HTML in the text
// stays text, a link may lead only to the web or to an email address, and an image is only a link.

import { h } from "./dom.js";
import MarkdownIt from "./vendor/markdown-it.esm.min.mjs";

const DEEPEST = 100; // Emphasis can be nested without limit, and a page cannot.

const parser = new MarkdownIt({ html: false, linkify: true });
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // "main.py" is a file, not a site.

/** The nodes that show a Markdown text. */
export function markdown(text) {
  const root = h("div");
  render(parser.parse(text, {}), root);
  return [...root.childNodes];
}

/** Appends tokens to an element. They come as a flat list, in which one token opens an element and another closes it. */
function render(tokens, root) {
  const open = [root];
  for (const token of tokens) {
    const parent = open.at(-1);
    if (token.hidden) continue;
    if (token.type === "inline") render(token.children, parent);
    else if (token.nesting === 0) parent.append(leaf(token, parent));
    else if (token.nesting < 0) open.pop();
    else open.push(open.length > DEEPEST ? parent : openElement(token, parent));
  }
}

/** Appends the element that a token opens, and returns it. */
function openElement(token, parent) {
  const element = container(token);
  parent.append(token.tag === "table" ? h(".wide", { tabindex: 0 }, element) : element);
  return element;
}

function container(token) {
  switch (token.type) {
    case "link_open":
      return anchor(token.attrGet("href"));
    case "heading_open": // The view's own title is its only h1.
      return h(`h${Math.min(Number(token.tag[1]) + 1, 6)}`);
    case "ordered_list_open":
      return h("ol", { start: token.attrGet("start") });
    case "th_open":
    case "td_open":
      return h(token.tag, { style: { "text-align": token.attrGet("style")?.split(":")[1] ?? "" } });
    default:
      return h(token.tag);
  }
}

function leaf(token, parent) {
  switch (token.type) {
    case "fence":
    case "code_block":
      return h("pre", { tabindex: 0 }, h("code", token.content.replace(/\n$/, "")));
    case "code_inline":
      return h("code", token.content);
    case "softbreak":
      return "\n";
    case "hardbreak":
    case "hr":
      return h(token.tag);
    case "image": {
      const label = `Image: ${token.content || token.attrGet("src")}`;
      return parent.closest("a") ? label : anchor(token.attrGet("src"), label);
    }
    default:
      return token.content;
  }
}

function anchor(href, label) {
  if (!href) return h("span", label);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}
