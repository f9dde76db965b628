// Shows what each Searcher is doing: as rows in a small swarm, and as tiles in a large one.

import { button, pluralize, h } from "./dom.js";

const MAX_ROWS = 6;
const STATE_LABELS = { working: "at work", answered: "back with an answer", empty: "back with no answer" };

function details({ query, actions, quotes }, isChosen) {
  const gap = query.gap && (query.gap.claim ? `${query.gap.claim} is ${query.gap.kind}` : "A fact is missing");
  const about = [gap, quotes.size > 0 && pluralize(quotes.size, "quote")].filter(Boolean).join(" · ");
  return h("div", {},
    h("p", { dir: "auto" }, query.text),
    about && h("small", {}, about),
    h("ol", {}, [...actions].slice(isChosen ? 0 : -1).map((action) => h("li", { dir: "auto" }, action))));
}

function roundView(searchers, at, viewState) {
  const isChosen = (place) => viewState.searcher === `${at} ${place}`;
  const tile = ({ state, query }, place) => button("searcher", {
    class: `tile ${state}`,
    title: query.text,
    "data-key": `${at} ${place}`,
    "aria-label": `Searcher ${place + 1}, ${STATE_LABELS[state]}`,
    "aria-expanded": String(isChosen(place)),
  }, place + 1);
  const back = searchers.filter(({ state }) => state !== "working").length;
  return h("section", {},
    h("h3", {}, `Round ${at + 1} `, h("small", {}, `${back} of ${searchers.length} back`)),
    searchers.length <= MAX_ROWS
      ? searchers.map((searcher, place) => h("div", { class: "searcher" }, tile(searcher, place), details(searcher, isChosen(place))))
      : [
          h("div", { class: "tiles" }, searchers.map(tile)),
          searchers.map((searcher, place) => isChosen(place) && h("div", { class: "searcher" }, details(searcher, true))),
        ]);
}

export const searchersView = (rounds, viewState) =>
  rounds.length > 0 && h("section", { class: "searchers", "data-key": "searchers" },
    h("h2", {}, "Searchers"),
    rounds.map((searchers, at) => roundView(searchers, at, viewState)));
