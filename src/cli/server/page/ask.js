// The form for a question, whether new or a follow-up.

import { json } from "./api.js";
import { h, onAction, patch, problem } from "./dom.js";

const number = (label, name, min) =>
  h("label", {}, label, h("input", { name, type: "number", min, placeholder: "default" }));

export const askForm = (label, rows) =>
  h("form", { class: "ask", "data-action": "ask" },
    h("textarea", { name: "question", rows, required: true, dir: "auto", "aria-label": label, placeholder: label }),
    h("div", { class: "options" },
      number("Searchers", "k", 1),
      number("Rounds of verification", "rounds", 0),
      h("label", {}, h("input", { name: "report", type: "checkbox" }), "Long report"),
      h("button", { class: "primary" }, "Ask")));

let isSending = false;
let draft = "";

// The question is put in the form rather than sent, since a follow-up may make no sense on its own.
export function startFrom(question) {
  draft = question;
  location.hash = "#/";
}

export async function send(request) {
  if (isSending) return;
  isSending = true;
  try {
    const { run_id } = await json("runs", { method: "POST", body: JSON.stringify(request) });
    location.hash = `#/runs/${run_id}`;
  } finally {
    isSending = false;
  }
}

// Blank fields are omitted, so that the server's settings apply.
export function requestFrom({ elements: { question, k, rounds, report } }) {
  const given = (field) => (field.value === "" ? undefined : field.valueAsNumber);
  return { question: question.value, k: given(k), rounds: given(rounds), report: report.checked || undefined };
}

addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches(".ask textarea")) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});

export function showAsk(main, signal) {
  const draw = (message) =>
    patch(main, h("section", { class: "opening" },
      h("h1", {}, "What do you want to know?"),
      h("p", { class: "faint" }, "Searchers gather verbatim quotes, and the answer cites them."),
      askForm("Your question", 3),
      problem(message)));
  onAction(main, { ask: (form) => send(requestFrom(form)).catch((error) => draw(error.message)) }, signal);
  draw();
  Object.assign(main.querySelector("textarea"), { value: draft }).focus();
  draft = "";
}
