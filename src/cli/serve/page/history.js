// The list of trainings and past runs.

import { json } from "./api.js";
import { button, h, onAction, patch, problem } from "./dom.js";

const REFRESH_MILLISECONDS = 5000;
const PAGE = 30;

const nav = document.querySelector("nav");
let limit = PAGE;
let refreshes = 0;

function entry(href, title, ...details) {
  const link = h("a", { href, "aria-current": href === location.hash && "page" }, h("span", { dir: "auto" }, title), details);
  return h("li", { "data-key": href }, link);
}

function runEntry({ run_id, question, status, queued, started }) {
  const time = new Date(started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const standing = status !== "complete" && [h("b", { class: status }, queued ? "queued" : status), " · "];
  return entry(`#/runs/${run_id}`, question, h("small", {}, standing, time));
}

export async function refreshHistory() {
  const own = ++refreshes;
  const lists = Promise.all([json(`runs?limit=${limit + 1}`), json("trainings")]);
  const content = await lists.then(([runs, trainings]) => [
    trainings.length > 0 && h("section", { "data-key": "trainings" },
      h("h2", {}, "Trainings"),
      h("ul", {}, trainings.map(({ id, name }) => entry(`#/trainings/${id}`, name)))),
    h("section", {},
      h("h2", {}, "History"),
      runs.length > 0 ? h("ul", {}, runs.slice(0, limit).map(runEntry)) : h("p", { class: "faint" }, "No runs yet."),
      runs.length > limit && button("older", {}, "Show older")),
  ], (error) => problem(error.message));
  if (own === refreshes) patch(nav, content);
}

export function keepHistory() {
  onAction(nav, {
    older() {
      limit *= 2;
      refreshHistory();
    },
  });
  setInterval(() => document.hidden || refreshHistory(), REFRESH_MILLISECONDS);
}
