// Shows a training's curves and rubrics, and refreshes them while it runs.

import { json } from "./api.js";
import { pluralize, h, onAction, patch, pause, problem } from "./dom.js";

const REFRESH_MILLISECONDS = 15_000;
const HEADLINES = { reward: "Reward", eval_score: "Held-out score", loss: "Loss" };
const [LEFT, RIGHT, TOP, BOTTOM] = [52, 312, 10, 130];
const MAX_DOTS = 24;

function formatNumber(value) {
  const plain = String(Number(value.toPrecision(3)));
  return plain.length > 6 ? value.toExponential(1) : plain;
}

function chart({ metric, points }) {
  const [steps, values] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [low, high, name] = [Math.min(...values), Math.max(...values), HEADLINES[metric] ?? metric];
  const share = (value, from, to) => (from === to ? 0.5 : (value - from) / (to - from));
  const places = points.map(([step, value]) => [
    (LEFT + (RIGHT - LEFT) * share(step, steps[0], steps.at(-1))).toFixed(1),
    (BOTTOM - (BOTTOM - TOP) * share(value, low, high)).toFixed(1),
  ]);
  const label = (x, y, anchor, text) => h("text", { x, y, "text-anchor": anchor }, text);
  const description = `${name}, from ${formatNumber(values[0])} to ${formatNumber(values.at(-1))}`;
  return h("figure", {},
    h("figcaption", {}, name, " ", h("b", {}, formatNumber(values.at(-1)))),
    h("svg", { viewBox: "0 0 320 154", role: "img", "aria-label": description },
      h("path", { d: `M${LEFT} ${TOP}H${RIGHT}M${LEFT} ${BOTTOM}H${RIGHT}` }),
      low < high && [label(LEFT - 6, TOP + 4, "end", formatNumber(high)), label(LEFT - 6, BOTTOM + 4, "end", formatNumber(low))],
      steps.length > 1 && label(LEFT, BOTTOM + 18, "start", Math.round(steps[0])),
      label(RIGHT, BOTTOM + 18, "end", `step ${Math.round(steps.at(-1))}`),
      h("polyline", { points: places.join(" ") }),
      points.length <= MAX_DOTS && places.map(([cx, cy]) => h("circle", { cx, cy, r: 3 }))));
}

function stageView(stage, curves) {
  const headlines = Object.keys(HEADLINES).flatMap((metric) => curves.filter((curve) => curve.metric === metric));
  const others = curves.filter((curve) => !headlines.includes(curve));
  return h("section", { "data-key": stage },
    h("h2", {}, `Stage ${stage}`),
    h("div", { class: "charts" }, headlines.map(chart)),
    others.length > 0 && h("details", {}, h("summary", {}, pluralize(others.length, "other metric")), h("div", { class: "charts" }, others.map(chart))));
}

function rubricsView({ step, question, rubrics }) {
  const row = ({ text, fate, weight, mean, deviation }) => h("tr", {},
    h("td", { dir: "auto" }, text),
    h("td", {}, h("b", { class: fate }, fate)),
    [weight, mean, deviation].map((value) => h("td", {}, value.toFixed(2))));
  return h("details", { class: "rubrics", "data-key": `${step} ${question}` },
    h("summary", {}, h("b", {}, `Step ${step} `), h("bdi", {}, question)),
    h("table", {}, h("tr", {}, ["Rubric", "Fate", "Weight", "Mean", "Deviation"].map((name) => h("th", {}, name))), rubrics.map(row)));
}

function trainingView(name, { curves, rubrics }, words, message) {
  const stages = [...new Set(curves.map(({ stage }) => stage))];
  return [
    h("h1", { dir: "auto" }, name),
    problem(message),
    stages.length === 0 && h("p", { class: "faint" }, "It has made no step yet."),
    stages.map((stage) => stageView(stage, curves.filter((curve) => curve.stage === stage))),
    (rubrics.length > 0 || words) && h("section", {},
      h("h2", {}, "Latest rubrics"),
      h("form", { class: "options", "data-action": "find" },
        h("input", { name: "words", type: "search", "aria-label": "Words of a question", placeholder: "Words of a question" }),
        h("button", {}, "Find")),
      rubrics.length > 0 ? rubrics.map(rubricsView) : h("p", { class: "faint" }, "No such question has been scored.")),
  ];
}

export async function showTraining(main, signal, id) {
  const name = (await json("trainings", { signal }))[id]?.name;
  let words = "";
  const load = () => json(`trainings/${id}?${new URLSearchParams({ question: words })}`, { signal });
  let training = await load();
  const draw = (message) => signal.aborted || patch(main, trainingView(name, training, words, message));
  const refresh = () => load().then((loaded) => {
    training = loaded;
    draw();
  }, (error) => draw(error.message));
  onAction(main, {
    find(form) {
      words = form.elements.words.value;
      refresh();
    },
  }, signal);

  document.title = `${name} · Corrobora`;
  draw();
  while (!signal.aborted) {
    await pause(REFRESH_MILLISECONDS);
    if (!document.hidden) await refresh();
  }
}
