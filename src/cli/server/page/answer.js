// Renders the answer, with a button for each citation.

import { button, pluralize, h } from "./dom.js";

const FORMATS = { md: "Markdown", html: "HTML", json: "JSON", dot: "DOT" };

function cited(text, { answer, graph }) {
  return text.split(/(\[E\d+\])/).map((piece) => {
    const source = graph.evidence.find(({ id }) => piece === `[${id}]` && answer.citations.includes(id));
    const label = source && `${source.id}: ${source.title}`;
    return source ? button("source", { class: "citation", "data-url": source.url, title: source.title, "aria-label": label }, source.id) : piece;
  });
}

// Headings and paragraphs alternate, so a paragraph that starts with "## " is not mistaken for a heading.
const blocks = (run) =>
  run.answer.text.split("\n\n").map((text, at) =>
    at % 2 === 1 && text.startsWith("## ") ? h("h2", { dir: "auto" }, text.slice(3)) : h("p", { dir: "auto" }, cited(text, run)));

export function answerView(run) {
  const { answer, usage, warnings, status, graph } = run;
  const disputed = graph.claims.filter((claim) => claim.status === "contradicted").length;
  const spent = [
    pluralize(usage.model_calls, "model call"),
    pluralize(usage.tool_calls, "tool call"),
    pluralize(usage.prompt_tokens + usage.completion_tokens, "token"),
    ...(usage.cost > 0 ? [`cost ${usage.cost.toPrecision(2)}`] : []),
  ];
  return h("section", { class: "answer", "aria-label": "Answer", "data-key": "answer" },
    answer.short && h("p", { class: "short", dir: "auto" }, answer.short),
    blocks(run),
    disputed > 0 && h("p", { class: "notice contradicted" }, `Some evidence contradicts ${pluralize(disputed, "claim")} below.`),
    status === "partial" && h("p", { class: "notice partial" }, "This answer is partial; the warnings say why."),
    warnings.length > 0 && h("details", {},
      h("summary", {}, pluralize(warnings.length, "warning")),
      h("ul", {}, warnings.map((warning) => h("li", { dir: "auto" }, warning)))),
    h("footer", {},
      h("span", {}, spent.join(" · ")),
      h("span", {}, "Save as", Object.entries(FORMATS).map(([format, name]) =>
        button("download", { class: "link", "data-format": format }, name)))));
}
