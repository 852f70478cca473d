"use strict";

const $ = (id) => document.getElementById(id);
const STEPS = ["relevant", "correct", "answer"];
const KEYS = { y: "yes", n: "no", c: "cannot tell" };
const POLL_MS = 10000;

let state, verdict, step;
let isBusy = false;
const preloaded = new Image();

async function send(route, body) {
  if (isBusy) return;
  isBusy = true;
  try {
    const response = await fetch(`api/${route}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...body, reviewer: $("reviewer").value }),
    });
    const reply = await response.json();
    if (!response.ok) throw new Error(reply.detail);
    state = reply;
    $("problem").textContent = "";
    show();
  } catch (error) {
    $("problem").textContent = `That was not saved, so try it again: ${error.message}`;
  } finally {
    isBusy = false;
  }
}

function show() {
  const [item, next] = state.items;
  $("start").hidden = true;
  $("tools").hidden = false;
  $("task").hidden = !item;
  $("finished").hidden = Boolean(item);
  $("undo").disabled = !state.last;
  $("bar").max = state.done + state.left || 1;
  $("bar").value = state.done;
  $("progress").textContent = `${state.done} done, ${state.left} left`;
  if (!item) {
    step = undefined;
    $("finished").textContent = state.left
      ? "Others have the last questions open. Any that they leave will appear here."
      : "Nothing is left to review. Thank you.";
    $("finished").focus();
    return;
  }
  verdict = { id: item.id };
  // A new element, so that the last image never stands beside this question.
  $("image").replaceWith(Object.assign($("image").cloneNode(), { src: `images/${item.id}` }));
  if (next) preloaded.src = `images/${next.id}`;
  $("question").textContent = item.question;
  $("own").value = "";
  $("correct").hidden = !item.answers.length;
  (state.blind ? $("relevant") : $("correct")).after($("answer"));
  ask("relevant");
}

function ask(name) {
  step = name;
  const { answers } = state.items[0];
  const isShown = answers.length && (!state.blind || name === "correct");
  $("offered").textContent = isShown ? `Answer: ${answers.join(", or ")}` : "";
  for (const other of STEPS) {
    $(other).disabled = other !== name;
    for (const button of $(other).querySelectorAll("[value]")) {
      button.setAttribute("aria-pressed", verdict[other] === button.value);
    }
  }
  $(name === "answer" ? "own" : name).focus();
}

function following() {
  const hasAnswer = state.items[0].answers.length > 0;
  if (verdict.relevant === "no") return undefined;
  if (step === "relevant") return state.blind ? "answer" : "correct";
  if (state.blind) return step === "answer" && hasAnswer ? "correct" : undefined;
  return step === "correct" && verdict.correct === "no" ? "answer" : undefined;
}

function choose(value) {
  if (isBusy) return;
  verdict[step] = value;
  const next = following();
  if (next) ask(next);
  else send("verdict", verdict);
}

function onSubmit(id, act) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

onSubmit("start", () => send("next"));
onSubmit("task", () => choose($("own").value));
$("undo").addEventListener("click", () => send("undo", { id: state.last }));
$("again").addEventListener("click", show);
for (const button of document.querySelectorAll("fieldset [value]")) {
  button.addEventListener("click", () => choose(button.value));
}
document.addEventListener("keydown", (event) => {
  if (!state || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  if (key === "escape") return show();
  if (event.target === $("own")) return;
  const button = key === "u" ? $("undo") : step && $(step).querySelector(`[value="${KEYS[key]}"]`);
  if (button) {
    event.preventDefault(); // Or the letter would land in the answer box.
    button.click();
  }
});
setInterval(() => state?.left && !state.items.length && send("next"), POLL_MS);
