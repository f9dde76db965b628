// Folds a run's events into its progress. A restarted actor reports its steps again, and none may count twice.

import { pluralize } from "./dom.js";

export const initialProgress = () => ({
  stage: "Starting",
  graph: { evidence: [], claims: [], arcs: [] },
  // This maps URLs to the current round's sources, which have no id yet.
  pendingSources: new Map(),
  rounds: [],
});

const searcherFor = (query) => ({ query, actions: new Set(), quotes: new Set(), state: "working" });

export function apply(progress, event) {
  const searcher = progress.rounds[event.round - 1]?.[event.searcher - 1];
  progress.notice = null;
  switch (event.type) {
    case "started":
      return Object.assign(progress, initialProgress(), { stage: "Planning" });
    case "indexing":
      return (progress.stage = "Indexing the corpus");
    case "dispatched":
      progress.rounds[event.round - 1] = event.queries.map(searcherFor);
      return (progress.stage = event.round === 1 ? "Searching" : "Searching for what is missing");
    case "searching":
      return searcher?.actions.add(`Searched${event.source ? ` ${event.source}` : ""}: ${event.query}`);
    case "visiting":
      return searcher?.actions.add(`Opened ${event.url}`);
    case "found": {
      const { url, title, quote } = event;
      const quotes = new Set(progress.pendingSources.get(url)?.quotes).add(quote);
      progress.pendingSources.set(url, { url, title, quotes: [...quotes] });
      searcher?.quotes.add(quote);
      return searcher?.actions.add(`Quoted ${title || url}`);
    }
    case "returned":
      if (searcher) searcher.state = event.answer ? "answered" : "empty";
      return searcher?.actions.add(event.answer ? `Answered: ${event.answer}` : "Found no answer");
    case "graphed":
      progress.pendingSources.clear();
      return (progress.graph = event.graph);
    case "labelling":
      return (progress.stage = `Weighing ${pluralize(event.claims, "claim")}`);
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
      return (progress.notice = `Trying again: ${event.reason}`);
    case "disconnected":
      return (progress.notice = "The server is away. The run goes on when it is back.");
    case "ended":
      return end(progress, event.run);
  }
}

// An old run has no events, but its queries say what each Searcher found.
function end(progress, { graph, queries = [] }) {
  if (graph) Object.assign(progress, { graph, pendingSources: new Map() });
  if (progress.rounds.length === 0) {
    const titles = new Map(graph?.evidence.map(({ id, title, url }) => [id, title || url]));
    for (const query of queries) {
      const actions = new Set(query.evidence.map((id) => `Quoted ${titles.get(id)}`));
      (progress.rounds[query.round - 1] ??= []).push({ ...searcherFor(query), actions });
    }
  }
  for (const searcher of progress.rounds.flat().filter(({ state }) => state === "working")) {
    searcher.state = searcher.query.evidence.length > 0 ? "answered" : "empty";
  }
}
