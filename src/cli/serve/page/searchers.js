// What each Searcher is doing: a row for each of a few, and a tile for each of many.

import { button, counted, h } from "./dom.js";

const MOST_ROWS = 6;
const STANDINGS = { working: "at work", answered: "back with an answer", empty: "back with no answer" };

function details({ query, deeds, quotes }, isChosen) {
  const gap = query.gap && (query.gap.claim ? `${query.gap.claim} is ${query.gap.kind}` : "A fact is missing");
  const about = [gap, quotes.size > 0 && counted(quotes.size, "quote")].filter(Boolean).join(" · ");
  return h("div", {},
    h("p", { dir: "auto" }, query.text),
    about && h("small", {}, about),
    h("ol", {}, [...deeds].slice(isChosen ? 0 : -1).map((deed) => h("li", { dir: "auto" }, deed))));
}

function roundView(searchers, at, choices) {
  const isChosen = (place) => choices.searcher === `${at} ${place}`;
  const tile = ({ standing, query }, place) => button("searcher", {
    class: `tile ${standing}`,
    title: query.text,
    "data-key": `${at} ${place}`,
    "aria-label": `Searcher ${place + 1}, ${STANDINGS[standing]}`,
    "aria-expanded": String(isChosen(place)),
  }, place + 1);
  const back = searchers.filter(({ standing }) => standing !== "working").length;
  return h("section", {},
    h("h3", {}, `Round ${at + 1} `, h("small", {}, `${back} of ${searchers.length} back`)),
    searchers.length <= MOST_ROWS
      ? searchers.map((searcher, place) => h("div", { class: "searcher" }, tile(searcher, place), details(searcher, isChosen(place))))
      : [
          h("div", { class: "tiles" }, searchers.map(tile)),
          searchers.map((searcher, place) => isChosen(place) && h("div", { class: "searcher" }, details(searcher, true))),
        ]);
}

export const searchersView = (rounds, choices) =>
  rounds.length > 0 && h("section", { class: "searchers", "data-key": "searchers" },
    h("h2", {}, "Searchers"),
    rounds.map((searchers, at) => roundView(searchers, at, choices)));
