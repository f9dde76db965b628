// The list of trainings and past runs.

import { json } from "./api.js";
import { button, h, onAction, patch, problem } from "./dom.js";

const REFRESH_MILLISECONDS = 5000;
const PAGE = 30;

const nav = document.querySelector("nav");
let limit = PAGE;
let refreshes = 0;
let known = [[], []];

function entry(href, title, ...details) {
  const link = h("a", { href, "aria-current": href === location.hash && "page" }, h("span", { dir: "auto" }, title), details);
  return h("li", { "data-key": href }, link);
}

function runEntry({ run_id, question, status, queued, started }) {
  const time = new Date(started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const state = status !== "complete" && [h("b", { class: status }, queued ? "queued" : status), " · "];
  return entry(`#/runs/${run_id}`, question, h("small", {}, state, time));
}

export async function refreshHistory() {
  const own = ++refreshes;
  const lists = await Promise.all([json(`runs?limit=${limit + 1}`), json("trainings")]).catch((error) => error);
  if (own !== refreshes) return;
  if (Array.isArray(lists)) known = lists;
  const [runs, trainings] = known;
  patch(nav,
    problem(lists.message),
    trainings.length > 0 && h("section", { "data-key": "trainings" },
      h("h2", {}, "Trainings"),
      h("ul", {}, trainings.map(({ id, name }) => entry(`#/trainings/${id}`, name)))),
    h("section", {},
      h("h2", {}, "History"),
      h("ul", {}, runs.slice(0, limit).map(runEntry)),
      runs.length === 0 && !lists.message && h("p", { class: "faint" }, "No runs yet."),
      runs.length > limit && button("older", {}, "Show older")));
}

export function watchHistory() {
  onAction(document.body, {
    history: () => nav.focus(),
    older() {
      limit *= 2;
      refreshHistory();
    },
  });
  setInterval(() => document.hidden || refreshHistory(), REFRESH_MILLISECONDS);
}
