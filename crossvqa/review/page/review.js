// No letter or digit is a shortcut, since it may be the start of an answer. And a choice is not
// saved by itself, so a key or a tap that is repeated cannot reach the next question.

import { RETRY_MS, Refusal, post } from "./connection.js";
import { isZoomed, zoom } from "./zoom.js";

const $ = (id) => document.getElementById(id);
const KEYS = { ArrowLeft: "yes", ArrowRight: "no", ArrowDown: "cannot tell" };
const POLL_MS = 10000;

let reviewer, state, item;
let draft = {}; // What the reviewer has chosen on this question.
let earlier = []; // The drafts before it.
const passed = []; // The ids that this page has saved or skipped.
let isBusy = false;
let isSeen = false;
const preloaded = new Image();

// Gives the server's reply, or nothing if it refuses.
async function send(route, body = {}) {
  const kept = route === "verdict" ? " Your verdict is kept." : "";
  const wait = (why) => say(`${why}${kept} This page goes on by itself when the server is back.`);
  isBusy = true;
  render();
  try {
    const reply = await post(route, { reviewer, ...body }, wait);
    say("");
    return reply;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    say(`The server refused that: ${error.message}.`);
  } finally {
    isBusy = false;
    render();
  }
}

function say(problem) {
  if ($("problem").textContent !== problem) $("problem").textContent = problem;
}

async function start(name) {
  reviewer = name;
  const unsent = sessionStorage.getItem("unsent");
  if (unsent) await store(JSON.parse(unsent));
  else show(await send("next"));
  if (!state) return askName();
  sessionStorage.setItem("reviewer", name);
  localStorage.setItem("reviewer", name);
}

function askName() {
  $("reviewer").value ||= localStorage.getItem("reviewer") ?? "";
  $("start").hidden = false;
  $("reviewer").focus({ preventScroll: true });
}

async function store(verdict) {
  sessionStorage.setItem("unsent", JSON.stringify(verdict));
  const reply = await send("verdict", verdict);
  sessionStorage.removeItem("unsent");
  if (reply) {
    passed.push(verdict.id);
    return show(reply);
  }
  // The server may have restarted with another sample.
  const refusal = $("problem").textContent;
  const now = await send("next");
  if (!item || now?.items[0]?.id !== item.id) show(now);
  say(refusal);
}

function show(reply) {
  if (!reply) return;
  if (!state) $("guidelines").open = false;
  state = reply;
  [item] = state.items;
  [draft, earlier, isSeen] = [{}, [], false];
  $("start").hidden = true;
  $("tools").hidden = $("who").hidden = false;
  $("name").textContent = reviewer;
  $("task").hidden = !item;
  $("unseen").hidden = true;
  $("finished").hidden = Boolean(item);
  $("bar").max = state.done + state.left || 1;
  $("bar").value = state.done;
  const skipped = state.skipped ? `, ${state.skipped} skipped` : "";
  $("progress").textContent = `${state.done} done, ${state.left} left${skipped}`;
  render();
  scrollTo(0, 0);
  if (!item) {
    $("finished").textContent = state.left
      ? "Others have the last questions open. Any that they leave will appear here."
      : "Nothing is left to review. Thank you.";
    return $("finished").focus();
  }
  $("question").textContent = item.question;
  loadImage();
  if (state.items[1]) preloaded.src = `images/${state.items[1].id}`;
}

// A new element each time, so that the last image never stands beside this question.
function loadImage() {
  const image = Object.assign(new Image(), { id: "image", alt: $("image").alt });
  const isCurrent = () => image.isConnected && item;
  image.onload = () => {
    if (!isCurrent()) return;
    $("unseen").hidden = isSeen = true;
    render();
    focus();
  };
  image.onerror = () => {
    if (!isCurrent()) return;
    $("unseen").hidden = false;
    setTimeout(() => isCurrent() && loadImage(), RETRY_MS);
  };
  image.src = `images/${item.id}`;
  $("image").replaceWith(image);
}

const offered = () => (state.blind ? draft.revealed : item.answers) ?? [];
const mustGuess = () => item.has_answer && !offered().length;

function step() {
  if (!draft.relevant) return "relevant";
  if (draft.relevant === "no") return "save";
  if (!offered().length || draft.correct === "no") return "answer";
  return draft.correct ? "save" : "correct";
}

function render() {
  $("undo").disabled = isBusy || !(earlier.length || passed.length || state?.last);
  $("skip").disabled = isBusy;
  if (!item) return;
  const now = step();
  const guess = draft.guess ? ` (you said: ${draft.guess})` : "";
  $("offered").textContent = offered().length ? `Answer: ${offered().join(", or ")}${guess}` : "";
  for (const id of ["relevant", "correct", "answer"]) {
    $(id).disabled = isBusy || !isSeen;
    $(id).classList.toggle("current", id === (now === "save" ? "answer" : now));
    for (const button of $(id).querySelectorAll("button[value]")) {
      button.setAttribute("aria-pressed", draft[id] === button.value);
    }
  }
  $("correct").hidden = !offered().length;
  $("enlarge").disabled = !isSeen;
  $("prompt").textContent = offered().length ? "If it is wrong, what is right?" : "What is your answer?";
  $("action").textContent = mustGuess() && now !== "save" ? "Compare" : "Save";
  $("save").disabled = now === "relevant" || now === "correct";
  if ($("own").value !== (draft.answer ?? "")) $("own").value = draft.answer ?? "";
}

function focus() {
  $(step() === "answer" ? "own" : step()).focus({ preventScroll: true });
}

function change(next) {
  earlier.push(draft);
  draft = next;
  render();
  focus();
}

// An answer is kept only beside "Wrong". Any other choice disowns it.
function choose(group, value) {
  const { revealed, guess } = draft;
  const known = { revealed, guess };
  if (draft[group] === value) return focus();
  if (group === "relevant") return change({ ...known, relevant: value });
  const answer = value === "no" && guess && !isOffered(guess) ? guess : "";
  change({ ...known, relevant: "yes", correct: value, answer });
}

function type() {
  const isNew = !draft.answer || step() !== "answer";
  const next = { ...draft, relevant: "yes", correct: offered().length ? "no" : "", answer: $("own").value };
  if (isNew) return change(next);
  draft = next;
}

function isOffered(answer) {
  return offered().some((one) => one.toLowerCase() === answer.trim().toLowerCase());
}

async function save() {
  const { relevant, correct, answer = "" } = draft;
  if (mustGuess() && relevant === "yes") {
    const reply = await send("reveal", { id: item.id });
    return reply && change({ relevant, guess: answer.trim(), revealed: reply.answers });
  }
  if (isOffered(answer)) return say("That is the answer shown. Choose Right, or type another.");
  await store({ id: item.id, relevant, correct, answer });
}

async function undo() {
  if (!earlier.length) return show(await send("undo", { id: passed.pop() ?? state.last }));
  draft = earlier.pop();
  render();
  focus();
}

async function skip() {
  passed.push(item.id);
  show(await send("next", { skip: item.id }));
}

function onKey(event) {
  if (!state || isBusy || isZoomed() || event.isComposing) return;
  const isCommand = (event.ctrlKey && !event.altKey) || event.metaKey; // AltGr types a letter.
  if (isCommand && event.code === "KeyZ" && !event.shiftKey) {
    event.preventDefault();
    if (!event.repeat) $("undo").click();
  }
  if (isCommand || !item || !isSeen) return;
  if (event.key === "Escape" && draft.relevant) return change({});
  if (event.target === $("own") && $("own").value) return;
  const button = !event.altKey && $(step()).querySelector(`[value="${KEYS[event.key]}"]`);
  if (button) {
    event.preventDefault();
    if (!event.repeat) button.click();
  } else if (/^(\S|Dead|Process)$/u.test(event.key)) {
    // A slip beside Enter must not turn a finished verdict into a correction.
    if (step() !== "save" || /[\p{L}\p{N}]/u.test(event.key)) $("own").focus({ preventScroll: true });
  }
}

function onSubmit(id, act) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    if (!isBusy) act();
  });
}

onSubmit("start", () => start($("reviewer").value));
onSubmit("task", save);
$("own").addEventListener("input", type);
$("undo").addEventListener("click", (event) => event.detail < 2 && undo());
$("skip").addEventListener("click", skip);
$("enlarge").addEventListener("click", () => zoom($("image")));
$("zoom").addEventListener("close", focus);
$("leave").addEventListener("click", () => {
  if (isBusy) return;
  sessionStorage.clear();
  localStorage.removeItem("reviewer");
  location.reload();
});
for (const button of document.querySelectorAll("fieldset button[value]")) {
  button.addEventListener("click", () => choose(button.parentElement.id, button.value));
}
document.addEventListener("keydown", onKey);
setInterval(async () => state?.left && !item && !isBusy && show(await send("next")), POLL_MS);

if (sessionStorage.getItem("reviewer")) start(sessionStorage.getItem("reviewer"));
else askName();
