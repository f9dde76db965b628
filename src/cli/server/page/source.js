// Shows a source's text as the run read it, with its quotes highlighted.

import { json } from "./api.js";
import { button, pluralize, h, onAction } from "./dom.js";

const dialog = document.querySelector("#source");
let visited = 0;

function visit(at) {
  const marks = dialog.querySelectorAll("mark");
  visited = at % marks.length;
  marks.forEach((mark, place) => mark.classList.toggle("current", place === visited));
  marks[visited]?.scrollIntoView({ block: "center" });
}

onAction(dialog, { close: () => dialog.close(), next: () => visit(visited + 1) });
// Only a click on the backdrop has the dialog itself as its target.
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());

function marked(text, quotes) {
  const places = quotes.map((quote) => [text.indexOf(quote), quote.length]).sort(([a], [b]) => a - b);
  // Hard-wrapped lines are joined. Each character keeps its offset.
  const flowing = text.replaceAll("\f", "\n").replace(/\n(?=\p{Ll})(?<=.{60}\n)/gu, " ");
  const shown = (from, to) => flowing.slice(from, to);
  const pieces = [];
  let done = 0;
  for (const [start, length] of places) {
    if (start + length <= done) continue;
    pieces.push(shown(done, start), h("mark", {}, shown(Math.max(start, done), start + length)));
    done = start + length;
  }
  return [pieces, shown(done)];
}

// Says where a quote is, as the exports do.
function placeOf({ pages, locations }, index) {
  const { attachment, page = pages?.[index], slide, sheet, row, cell, heading, ocr } = locations?.[index] ?? {};
  const parts = [
    attachment && `attachment “${attachment}”`, page && `p. ${page}`, slide && `slide ${slide}`, sheet && `sheet “${sheet}”`,
    row && `row ${row}`, cell && `cell ${cell}`, heading && `under “${heading}”`, ocr && "OCR",
  ];
  return parts.filter(Boolean).join(", ");
}

function passageViews(passages, source) {
  const { quotes } = source;
  let left = quotes;
  const views = passages.map(({ text, is_excerpt, page, published, caveat }) => {
    const own = left.filter((quote) => text.includes(quote));
    left = left.filter((quote) => !own.includes(quote));
    const places = [...new Set(own.map((quote) => placeOf(source, quotes.indexOf(quote))))];
    const about = [is_excerpt ? "An excerpt" : "The whole text", page && `from page ${page}`, published, ...places, caveat];
    return own.length > 0 && [
      h("p", { class: "faint" }, h("small", {}, about.filter(Boolean).join(" · "))),
      h("blockquote", { dir: "auto" }, marked(text, own)),
    ];
  });
  return [views, left.length > 0 && [
    h("p", { class: "faint" }, h("small", {}, "The text around these is not to be had")),
    left.map((quote) => h("blockquote", { dir: "auto" }, h("mark", {}, quote))),
  ]];
}

function linkedClaims(source, { claims, arcs }) {
  const own = arcs.filter((arc) => arc.from === source.id).sort((a, b) => a.sign - b.sign);
  const line = ({ to, sign }) => h("li", {},
    h("b", { class: sign < 0 ? "contradicted" : "supported" }, `${sign < 0 ? "Against" : "For"} ${to} `),
    h("bdi", {}, claims.find(({ id }) => id === to).text));
  return own.length > 0 && [h("h3", {}, "What it bears on"), h("ul", {}, own.map(line))];
}

export async function showSource(runId, source, graph, signal) {
  const { id, url, title, quotes } = source;
  const passages = await json(`runs/${runId}/passages?${new URLSearchParams({ url })}`, { signal });
  // A record's URL may be any text, `javascript:` included.
  const address = /^https?:\/\//i.test(url) ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, url) : url;
  dialog.replaceChildren(
    h("header", {},
      h("div", {}, h("h2", { id: "source-title" }, id && `${id} `, h("bdi", {}, title || url)), h("small", {}, address, source.copy_of && ` · a copy of ${source.copy_of}`)),
      quotes.length > 1 && button("next", {}, `Next of ${pluralize(quotes.length, "quote")}`),
      button("close", { autofocus: true }, "Close")),
    h("article", { tabindex: 0 }, passageViews(passages, source), linkedClaims(source, graph)));
  dialog.showModal();
  visit(0);
}
