// No letter or digit is a shortcut, since it may be the start of an answer. And a choice is not
// saved by itself, so a key or a tap that is repeated cannot reach the next question.

import { RETRY_MS, Refusal, post } from "./connection.js";
import { ARROWS, isCommand, isText, isUndo } from "./keys.js";
import { deliver, deliverLeftovers } from "./outbox.js";
import { isZoomed, zoom } from "./zoom.js";

const $ = (id) => document.getElementById(id);
const POLL_MS = 10000;
const TOO_EARLY = "Keys came before the page was ready, so they and the next ones did not count.";

let reviewer, state, item;
let draft = {}; // What the reviewer has chosen on this question.
let earlier = []; // The drafts before it.
let isAhead = false; // A key came too early, and those up to the next Enter belong with it.
let lastKey;
let isBusy = false;
let isSeen = false;
const preloaded = new Image();
const choices = document.querySelectorAll("button[name]");

// Gives the server's reply, or nothing if it refuses.
async function send(route, body = {}) {
  const kept = route === "verdict" ? " Your verdict is kept in this browser." : "";
  const wait = (why) => say(`${why}${kept} This page goes on by itself when the server is back.`, "wait");
  isBusy = true;
  render();
  try {
    return await post(route, { reviewer, ...body }, wait);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    say(`That was not saved: ${error.message}.`);
  } finally {
    if ($("problem").className === "wait") say("");
    isBusy = false;
    render();
  }
}

const sendVerdict = (verdict) => send("verdict", verdict);

function say(problem, kind = "") {
  $("problem").className = kind;
  if ($("problem").textContent !== problem) $("problem").textContent = problem;
}

async function start(name) {
  reviewer = name;
  show(await send("next"));
  if (!state) return askName();
  sessionStorage.setItem("reviewer", name);
  localStorage.setItem("reviewer", name);
}

function askName() {
  $("reviewer").value ||= localStorage.getItem("reviewer") ?? "";
  $("start").hidden = false;
  $("reviewer").focus({ preventScroll: true });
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
  $("saved").textContent = item.saved ? `You saved: ${describe(item.saved)}. It stays unless you save another.` : "";
  loadImage();
  if (state.items[1]) preloaded.src = `images/${state.items[1].id}`;
}

function describe({ relevant, correct, answer }) {
  const choice = relevant === "no" ? "not relevant" : ({ yes: "right", no: "wrong" }[correct] ?? correct);
  return [choice, answer && `“${answer}”`].filter(Boolean).join(", ") || "relevant";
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

const isOffered = () => item.answers.length > 0;
const mustGuess = () => item.has_answer && !isOffered();
const isKeeping = () => item.saved && !draft.relevant;

function step() {
  if (!draft.relevant) return "relevant";
  if (draft.relevant === "no" || ["yes", "cannot tell"].includes(draft.correct)) return "save";
  return draft.correct || !isOffered() ? "answer" : "correct";
}

function render() {
  $("undo").disabled = isBusy || !(earlier.length || state?.previous);
  $("skip").disabled = isBusy;
  if (!item) return;
  const now = step();
  const guess = item.guess ? ` (you said: ${item.guess})` : "";
  $("offered").textContent = isOffered() ? `Answer: ${item.answers.join(", or ")}${guess}` : "";
  for (const id of ["relevant", "correct", "answer"]) {
    $(id).disabled = isBusy || !isSeen;
    $(id).classList.toggle("current", id === (now === "save" ? "answer" : now));
  }
  for (const button of choices) button.setAttribute("aria-pressed", draft[button.name] === button.value);
  $("blind").hidden = !mustGuess();
  $("correct").hidden = !isOffered();
  $("unsure").hidden = isOffered();
  $("enlarge").disabled = !isSeen;
  $("prompt").textContent = isOffered() ? "If it is wrong, what is right?" : "What is your answer?";
  $("own").placeholder = isOffered() ? "Blank if unknown" : "";
  $("action").textContent = isKeeping() ? "Keep" : mustGuess() && now !== "save" ? "Compare" : "Save";
  $("save").disabled = !isKeeping() && (now === "relevant" || now === "correct");
  if ($("own").value !== (draft.answer ?? "")) $("own").value = draft.answer ?? "";
}

function focus() {
  $(isKeeping() ? "save" : step() === "answer" ? "own" : step()).focus({ preventScroll: true });
}

function change(next) {
  earlier.push(draft);
  draft = next;
  say("");
  render();
  focus();
}

// An answer is kept only beside "Wrong". Any other choice disowns it.
function choose(group, value) {
  if (draft[group] === value) return focus();
  if (group === "relevant") return change({ relevant: value });
  change({ relevant: "yes", correct: value, answer: (value === "no" && item.guess) || "" });
}

function type() {
  const next = { relevant: "yes", correct: isOffered() ? "no" : "", answer: $("own").value, isTyped: true };
  if (!draft.isTyped) return change(next);
  if (next.answer) return (draft = next);
  // Rubbing out a stray letter also takes back the choice that it made.
  draft = { ...earlier.pop(), answer: "" };
  render();
}

async function save() {
  const { relevant, correct, answer = "" } = draft;
  if (isKeeping()) return show(await send("next"));
  if (mustGuess() && step() === "answer") return reveal(answer);
  if (!isOffered() && step() === "answer" && !answer.trim()) return say("Type your answer, or choose Cannot tell.");
  const reply = await deliver({ id: item.id, reviewer, relevant, correct, answer, replaces: item.saved }, sendVerdict);
  if (reply) return show(reply);
  // Another tab may have judged it, or the server may have restarted with another sample.
  const now = await send("next", { back: item.id });
  if (JSON.stringify(now?.items[0]) !== JSON.stringify(item)) show(now);
  else focus();
}

async function reveal(guess) {
  const revealed = await send("reveal", { id: item.id, guess });
  if (revealed) [item, draft, earlier] = [revealed, { relevant: "yes" }, [{}]];
  render();
  focus();
}

async function undo() {
  say("");
  if (!earlier.length) return show(await send("next", { back: state.previous }));
  draft = earlier.pop();
  render();
  focus();
}

// Tells whether to pass over a key. Were only the early ones lost, the rest would mean something else.
function isPassedOver(event) {
  const isReady = !isBusy && (isSeen || isUndo(event));
  const ends = event.key === "Enter" || event.key === "Escape";
  if (ends ? !isAhead : !(event.key in ARROWS || isText(event)) || (isReady && !isAhead)) return false;
  isAhead = !ends;
  if ($("problem").className !== "wait") say(`${TOO_EARLY} ${ends ? "Begin again." : "Press Esc, and begin again."}`);
  return true;
}

function onKey(event) {
  if (!state || isZoomed() || event.isComposing) return;
  if ((isCommand(event) && !isUndo(event)) || (event.altKey && event.key in ARROWS)) return;
  const wasArrow = lastKey in ARROWS;
  lastKey = event.key;
  if (item && isPassedOver(event)) return event.preventDefault();
  if (isUndo(event)) {
    event.preventDefault();
    if (!event.repeat) $("undo").click();
  } else if (item && isSeen && !isBusy) judge(event, wasArrow);
}

function judge(event, wasArrow) {
  const isEditing = event.target === $("own") && draft.isTyped;
  if (event.key === "Escape") {
    $("clear").click();
  } else if (event.key === "Enter" && isEditing && wasArrow) {
    // The arrow may have been meant as a choice, by someone who has not noticed a stray letter.
    event.preventDefault();
    say(`The box holds “${draft.answer}”. Press Enter again if that is your answer, or Esc to clear it.`);
  } else if (event.key in ARROWS && (!isEditing || event.key === "ArrowDown")) {
    event.preventDefault();
    // Once a choice is made and no other is due, an arrow changes that one.
    const isSecond = event.key === "ArrowDown" || (draft.relevant === "yes" && isOffered());
    if (!event.repeat) choose(isSecond ? "correct" : "relevant", ARROWS[event.key]);
  } else if (isText(event)) {
    // A slip beside Enter must not turn a finished verdict into a correction.
    if (step() !== "save" || /[\p{L}\p{N}]/u.test(event.key)) $("own").focus({ preventScroll: true });
  }
}

function onSubmit(id, act) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    if (isBusy) return;
    say("");
    act();
  });
}

onSubmit("start", () => start($("reviewer").value));
onSubmit("task", save);
$("own").addEventListener("input", type);
// The browser's own undo would bring back what was typed for another question.
$("own").addEventListener("beforeinput", (event) => event.inputType.startsWith("history") && event.preventDefault());
$("clear").addEventListener("click", () => draft.relevant && change({}));
$("undo").addEventListener("click", (event) => event.detail < 2 && undo());
$("skip").addEventListener("click", async () => show(await send("next", { skip: item.id })));
$("enlarge").addEventListener("click", (event) => zoom($("image"), event));
$("zoom").addEventListener("close", focus);
$("leave").addEventListener("click", () => {
  if (isBusy) return;
  sessionStorage.clear();
  localStorage.removeItem("reviewer");
  location.reload();
});
for (const button of choices) button.addEventListener("click", () => choose(button.name, button.value));
document.addEventListener("keydown", onKey);
document.addEventListener("pointerdown", () => (isAhead = false));
setInterval(async () => state?.left && !item && !isBusy && show(await send("next")), POLL_MS);

await deliverLeftovers(sendVerdict);
if (sessionStorage.getItem("reviewer")) start(sessionStorage.getItem("reviewer"));
else askName();
