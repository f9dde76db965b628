// Shows the view that the address names.

import { showAsk } from "./ask.js";
import { patch, problem } from "./dom.js";
import { watchHistory, refreshHistory } from "./history.js";
import { showRun } from "./run.js";
import { showTraining } from "./training.js";

const main = document.querySelector("main");
let viewController = new AbortController();

async function route() {
  viewController.abort();
  const { signal } = (viewController = new AbortController());
  const [, kind, id] = location.hash.match(/^#\/(runs|trainings)\/([0-9a-f]+)$/) ?? [];
  document.title = "Corrobora";
  document.querySelector("#source").close();
  main.replaceChildren();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  refreshHistory();
  try {
    await ({ runs: showRun, trainings: showTraining }[kind] ?? showAsk)(main, signal, id);
  } catch (error) {
    if (!signal.aborted) patch(main, problem(error.message));
  }
}

addEventListener("hashchange", route);
watchHistory();
route();
