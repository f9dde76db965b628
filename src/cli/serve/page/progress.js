// What a run's events add up to. A restarted actor reports its steps again, so none is counted twice.

import { counted } from "./dom.js";

export const unbegun = () => ({
  stage: "Starting",
  graph: { evidence: [], claims: [], arcs: [] },
  // By URL, the sources of the round under way, which have no id yet.
  sighted: new Map(),
  rounds: [],
});

const searcherFor = (query) => ({ query, deeds: new Set(), quotes: new Set(), standing: "working" });

export function apply(progress, event) {
  const searcher = progress.rounds[event.round - 1]?.[event.searcher - 1];
  progress.trouble = null;
  switch (event.type) {
    case "started":
      return Object.assign(progress, unbegun(), { stage: "Planning" });
    case "indexing":
      return (progress.stage = "Indexing the corpus");
    case "dispatched":
      progress.rounds[event.round - 1] = event.queries.map(searcherFor);
      return (progress.stage = event.round === 1 ? "Searching" : "Searching for what is missing");
    case "searching":
      return searcher?.deeds.add(`Searched${event.source ? ` ${event.source}` : ""}: ${event.query}`);
    case "visiting":
      return searcher?.deeds.add(`Opened ${event.url}`);
    case "found": {
      const { url, title, quote } = event;
      const quotes = new Set(progress.sighted.get(url)?.quotes).add(quote);
      progress.sighted.set(url, { url, title, quotes: [...quotes] });
      searcher?.quotes.add(quote);
      return searcher?.deeds.add(`Quoted ${title || url}`);
    }
    case "returned":
      if (searcher) searcher.standing = event.answer ? "answered" : "empty";
      return searcher?.deeds.add(event.answer ? `Answered: ${event.answer}` : "Found no answer");
    case "graphed":
      progress.sighted.clear();
      return (progress.graph = event.graph);
    case "labelling":
      return (progress.stage = `Weighing ${counted(event.claims, "claim")}`);
    case "labelled":
      return Object.assign(progress.graph.claims.find(({ id }) => id === event.claim.id) ?? {}, event.claim);
    case "verifying":
      return (progress.stage = "Looking for gaps");
    case "synthesising":
      return (progress.stage = "Writing the answer");
    case "checking":
      return (progress.stage = "Checking citations");
    case "retrying":
    case "restarting":
      return (progress.trouble = `Trying again: ${event.reason}`);
    case "disconnected":
      return (progress.trouble = "The server is away. The run goes on when it is back.");
    case "ended":
      return end(progress, event.run);
  }
}

// Of an old run there are no events, but its queries say what each Searcher brought.
function end(progress, { graph, queries = [] }) {
  if (graph) Object.assign(progress, { graph, sighted: new Map() });
  if (progress.rounds.length === 0) {
    const titles = new Map(graph?.evidence.map(({ id, title, url }) => [id, title || url]));
    for (const query of queries) {
      const deeds = new Set(query.evidence.map((id) => `Quoted ${titles.get(id)}`));
      (progress.rounds[query.round - 1] ??= []).push({ ...searcherFor(query), deeds });
    }
  }
  for (const searcher of progress.rounds.flat().filter(({ standing }) => standing === "working")) {
    searcher.standing = searcher.query.evidence.length > 0 ? "answered" : "empty";
  }
}
