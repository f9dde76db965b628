// Shows one run, live or past.

import { answerView } from "./answer.js";
import { events, json, request } from "./api.js";
import { askForm, requestFrom, send, startFrom } from "./ask.js";
import { button, h, onAction, patch, problem } from "./dom.js";
import { graphView } from "./graph.js";
import { refreshHistory } from "./history.js";
import { apply, initialProgress } from "./progress.js";
import { searchersView } from "./searchers.js";
import { showSource } from "./source.js";

// A wide swarm sends events faster than they can be drawn or read.
const REDRAW_MILLISECONDS = 100;

function statusView(run, progress, viewState) {
  if (run.status === "running") {
    const stage = viewState.isStopping ? "Stopping, to write the best answer so far" : run.queued ? "Waiting for its turn" : progress.stage;
    return h("div", { class: "standing" },
      h("p", { role: "status", class: "busy" }, stage, progress.notice && h("small", {}, progress.notice)),
      button("stop", { disabled: viewState.isStopping }, "Stop"));
  }
  return !run.answer && h("div", { class: "standing" },
    problem(run.error ? `It failed: ${run.error}` : "It was interrupted before its answer."),
    h("p", { class: "faint" }, h("code", {}, `corrobora resume ${run.run_id}`), " takes it up."),
    button("again", {}, "Ask again"));
}

function runView(run, progress, viewState) {
  const restated = run.follows && run.queries[0]?.text;
  return [
    h("h1", { dir: "auto" }, run.question),
    run.follows && h("p", { class: "faint", "data-key": "follows" },
      "Follows ", h("a", { href: `#/runs/${run.follows}` }, "an earlier question"),
      restated && restated !== run.question && [", and was read as: ", h("bdi", {}, restated)]),
    statusView(run, progress, viewState),
    run.answer && [answerView(run), askForm("Ask a follow-up", 1)],
    problem(viewState.problem),
    h("div", { class: "findings", "data-key": "findings" },
      graphView(progress, run.answer?.citations ?? [], viewState),
      searchersView(progress.rounds, viewState)),
  ];
}

async function download(id, format) {
  const file = await (await request(`runs/${id}/export?format=${format}`)).blob();
  const href = URL.createObjectURL(file);
  h("a", { href, download: `corrobora-${id}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function showRun(main, signal, id) {
  let run = await json(`runs/${id}`, { signal });
  let redraw = null;
  const progress = initialProgress();
  const viewState = { status: null, searcher: null, unfolded: new Set() };
  const draw = () => {
    redraw = null;
    if (!signal.aborted) patch(main, runView(run, progress, viewState));
  };
  const attempt = (action) => async (element) => {
    try {
      viewState.problem = null;
      await action(element.dataset, element);
    } catch (error) {
      viewState.problem = error.message;
    }
    draw();
  };
  const graph = () => run.graph ?? progress.graph;
  const sourceAt = (url) => graph().evidence.find((source) => source.url === url) ?? progress.pendingSources.get(url);
  onAction(main, {
    ask: attempt((_, form) => send({ ...requestFrom(form), follows: id })),
    again: attempt(() => startFrom(run.question)),
    stop: attempt(async () => {
      await request(`runs/${id}`, { method: "DELETE" });
      viewState.isStopping = true;
    }),
    source: attempt(({ url }) => showSource(id, sourceAt(url), graph(), signal)),
    download: attempt(({ format }) => download(id, format)),
    status: attempt(({ status }) => (viewState.status = viewState.status === status ? null : status)),
    searcher: attempt(({ key }) => (viewState.searcher = viewState.searcher === key ? null : key)),
    fold: attempt(({ key }) => viewState.unfolded.delete(key) || viewState.unfolded.add(key)),
  }, signal);

  document.title = `${run.question} · Corrobora`;
  draw();
  for await (const event of events(id, signal)) {
    if (event.type === "started") run.queued = false;
    // A restarted server no longer knows of the request to stop.
    if (event.type === "disconnected") viewState.isStopping = false;
    if (event.type === "ended") run = event.run;
    apply(progress, event);
    redraw ??= setTimeout(draw, REDRAW_MILLISECONDS);
  }
  refreshHistory();
}
