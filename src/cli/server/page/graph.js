// Draws the evidence graph in panels, each with a few claims and their premises. A single drawing would be unreadable.

import { button, pluralize, h } from "./dom.js";

// Claims are shown in this order.
const STATUSES = ["contradicted", "unverified", "supported"];
const PANEL_CLAIMS = 5;
const PANEL_PREMISES = 8;
const FIRST_PANELS = 3;
const FIRST_SOURCES = 24;

// Within a status, the claims that are linked to the answer's sources come first.
function panelsOf(claims, arcs, citations) {
  const [panels, arcsInto] = [[], new Map(claims.map(({ id }) => [id, []]))];
  for (const arc of arcs) arcsInto.get(arc.to)?.push(arc);
  const isUncited = ({ id }) => !arcsInto.get(id).some((arc) => citations.includes(arc.from));
  const rank = (claim) => 2 * STATUSES.indexOf(claim.status) + isUncited(claim);
  for (const claim of [...claims].sort((a, b) => rank(a) - rank(b))) {
    const own = arcsInto.get(claim.id);
    const premisesWith = (panel) => [...new Set([...panel.premises, ...own.map((arc) => arc.from)])];
    let panel = panels.at(-1);
    if (!panel || panel.claims.length === PANEL_CLAIMS || premisesWith(panel).length > PANEL_PREMISES) {
      panels.push((panel = { claims: [], premises: [], arcs: [] }));
    }
    panel.premises = premisesWith(panel);
    panel.claims.push(claim);
    panel.arcs.push(...own);
  }
  return panels.map(sortPremises);
}

// Each premise goes beside the mean row of its claims, so that fewer arcs cross.
function sortPremises({ claims, premises, arcs }) {
  const middle = (premise) => {
    const rows = arcs.filter((arc) => arc.from === premise).map((arc) => claims.findIndex(({ id }) => id === arc.to));
    return rows.reduce((sum, row) => sum + row) / rows.length;
  };
  return { claims, arcs, premises: premises.sort((a, b) => middle(a) - middle(b)) };
}

function sourceNode({ id, url, title }, citations) {
  const kind = citations.includes(id) ? "node cited" : id ? "node" : "node sighted";
  return h("li", { "data-key": url },
    button("source", { class: kind, "data-url": url }, h("span", {}, id && [h("b", {}, id), " "], h("bdi", {}, title || url))));
}

function claimNode({ id, text, status }, arcs) {
  const side = (sign) => arcs.filter((arc) => arc.to === id && arc.sign === sign).map((arc) => arc.from).join(", ");
  return h("li", { "data-key": id },
    h("div", { class: `node claim ${status}` },
      h("small", {}, h("b", {}, `${id} ${status}`), side(1) && ` · for: ${side(1)}`,
        side(-1) && [" · ", h("b", { class: "contradicted" }, `against: ${side(-1)}`)]),
      h("bdi", {}, text)));
}

// All rows of a column have the same height, so a node's position is a percentage.
function panelView({ claims, premises, arcs }, nodes, citations) {
  const height = (at, list) => (((at + 0.5) * 100) / list.length).toFixed(1);
  const curve = (arc) => {
    const [from, to] = [height(premises.indexOf(arc.from), premises), height(claims.findIndex(({ id }) => id === arc.to), claims)];
    return h("path", { d: `M0 ${from}C50 ${from} 50 ${to} 100 ${to}`, class: arc.sign < 0 ? "against" : "for" });
  };
  const premise = (node) => "url" in node
    ? sourceNode(node, citations)
    : h("li", { "data-key": node.id }, h("div", { class: "node" }, h("span", {}, h("b", {}, node.id), " ", h("bdi", {}, node.text))));
  return h("figure", {},
    h("ul", { "aria-label": "Grounds" }, premises.map((id) => premise(nodes.get(id)))),
    h("div", {}, h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, arcs.map(curve))),
    h("ul", { "aria-label": "Claims" }, claims.map((claim) => claimNode(claim, arcs))));
}

export function graphView({ graph, pendingSources }, citations, viewState) {
  const { evidence, claims, arcs } = graph;
  const nodes = new Map([...evidence, ...claims].map((node) => [node.id, node]));
  const withStatus = (status) => claims.filter((claim) => claim.status === status);
  const chosen = withStatus(viewState.status).length > 0 ? viewState.status : null;
  const shown = chosen ? withStatus(chosen) : claims;

  const [known, linked] = [new Set(evidence.map(({ url }) => url)), new Set(arcs.map((arc) => arc.from))];
  const fresh = [...pendingSources.values()].filter(({ url }) => !known.has(url));
  const unlinked = [...fresh, ...evidence.filter(({ id }) => !linked.has(id))];
  const panels = panelsOf(shown, arcs, citations);

  const first = (key, list, count) => (viewState.unfolded.has(key) ? list : list.slice(0, count));
  const fold = (key, all) => button("fold", { "data-key": key, "aria-expanded": String(viewState.unfolded.has(key)) },
    viewState.unfolded.has(key) ? "Show fewer" : `Show all ${all}`);
  return h("section", { class: "graph" },
    h("div", { class: "heading" },
      h("h2", {}, "Evidence ", h("small", {}, pluralize(evidence.length + fresh.length, "source"))),
      STATUSES.filter((status) => withStatus(status).length > 0).map((status) =>
        button("status", { class: `chip ${status}`, "data-key": status, "data-status": status, "aria-pressed": String(status === chosen) },
          `${withStatus(status).length} ${status}`))),
    first("claims", panels, FIRST_PANELS).map((panel) => panelView(panel, nodes, citations)),
    panels.length > FIRST_PANELS && fold("claims", pluralize(shown.length, "claim")),
    claims.length > 0 && h("p", { class: "faint" },
      h("small", {}, "A solid line speaks for a claim, and a dashed one against it. Claims are a model's judgement; quotes are verbatim.")),
    unlinked.length > 0 && claims.length > 0 && h("h3", {}, "Other sources"),
    h("ul", { class: "loose" }, first("sources", unlinked, FIRST_SOURCES).map((source) => sourceNode(source, citations))),
    unlinked.length > FIRST_SOURCES && fold("sources", pluralize(unlinked.length, "source")));
}
