// The editor of pipelines. It holds the text; the server applies each edit to that, checks it and draws it.

import { onDrags } from "./dragging.js";
import { settleGraphs } from "./drawings.js";
import { morph, parse } from "./morph.js";

const $ = (selector) => document.querySelector(selector);
const [editor, panel, board, told, source, gutter] = ["#editor", "#panel", "#board", "#told", "#yaml textarea", "#yaml div"].map($);

let { address, text, base } = JSON.parse(editor.dataset.start);
let [saved, chosen] = [text, null];
const [undone, done] = [[], []];
let lastTyped; // The field whose changes are one step to undo.

// Jobs go to the server one by one, since each works on the text that the last one left.

const jobs = [];
let isSending = false;
let typing; // The job that waits for a pause in the typing.

function enqueue(job) {
  const waiting = typing;
  typing = null;
  clearTimeout(waiting?.timer);
  // A text that the server could not answer must not hold up the one that mends it.
  if (waiting && !isSending && jobs.at(-1)?.field === waiting.field) jobs.pop();
  if (waiting) jobs.push(waiting);
  if (job) jobs.push(job);
  work();
}

function soon(job) {
  if (typing && typing.field !== job.field) enqueue();
  clearTimeout(typing?.timer);
  typing = { ...job, timer: setTimeout(() => enqueue(), 350) };
  showState();
}

async function work() {
  if (!isSending) {
    isSending = true;
    while (jobs.length) {
      showState();
      if (!(await perform(jobs[0]))) break;
      jobs.shift();
    }
    isSending = false;
  }
  showState();
}

// Returns false if the job is to be tried again, which holds up those behind it. So a save never leaves an edit out.
async function perform(job) {
  const before = { text, chosen };
  const request = { text, chosen, edit: job.edit, saves: job.saves, base, ...job.request, ...job.history?.at(-1) };
  const response = await fetch(address, { method: "POST", body: JSON.stringify(request) }).catch(() => null);
  const body = await response?.text().catch(() => null);
  if (!body || response.redirected || response.status >= 500) {
    const cause = response?.redirected ? "Your login has ended. Log in again in another tab." : "The server gave no usable answer.";
    tell(`${cause} Your work is still here.`, "error", "retry");
    return false;
  }
  const refusal = response.status === 413 ? "This is larger than a pipeline may be." : "The server refused this.";
  const answer = response.ok
    ? JSON.parse(body)
    : { text: request.text, chosen, problem: parse(body).querySelector("[role=alert]")?.textContent || refusal };
  ({ text, chosen } = answer);
  if (job.history?.pop()) (job.history === done ? undone : done).push(before);
  else if (text !== before.text) {
    if (!job.field || job.field !== lastTyped) done.push(before);
    undone.length = 0;
  }
  lastTyped = job.field;
  if (answer.saved) {
    [saved, base] = [text, answer.saved.base];
    $("#status").dataset.saved = `Saved as version ${answer.saved.version}`;
    history.replaceState(null, "", location.pathname);
  }
  show(answer, job);
  return true;
}

// Showing

function show(answer, job) {
  if (answer.html) {
    const fresh = parse(answer.html);
    if (isMoving(job)) panel.replaceChildren(); // Or a field would keep what was typed for another task.
    for (const part of [board, $("#problems"), panel]) morph(part, fresh.getElementById(part.id));
  }
  if (job.field !== source && text !== source.value && ![typing, ...jobs].some((each) => each?.field === source)) source.value = text;
  if (job.edit?.do === "rename" && answer.problem) $("#name").value = chosen;
  if (answer.conflict) {
    tell(answer.conflict.words, "error", "overwrite", answer.conflict.base && "theirs");
    $("#overwrite").onclick = () => enqueue({ ...job, request: { base: answer.conflict.base } });
  } else if (answer.problem || answer.warning) tell(answer.problem ?? answer.warning, answer.problem ? "error" : "warning");
  else if (job.edit || job.saves || job.history || job.field || !$("#retry").hidden) told.hidden = true;
  panel.inert = false;
  settleGraphs();
  numberLines();
  if (!answer.problem && !answer.conflict) job.then?.();
}

const isMoving = (job) => job.history || job.field === source || "chosen" in (job.request ?? {}) || ["add", "remove"].includes(job.edit?.do);
const isChange = (job) => Boolean(job?.edit || job?.field || job?.history);
const isUnsaved = () => text !== saved || [typing, ...jobs].some(isChange);

function showState() {
  const status = isUnsaved() ? "Unsaved changes" : $("#status").dataset.saved;
  if ($("#status").textContent !== status) $("#status").textContent = status;
  $("#undo").disabled = !done.length;
  $("#redo").disabled = !undone.length;
  editor.ariaBusy = String(Boolean(typing || jobs.length));
  // Neither may take typing that a job on its way would outdate.
  panel.inert = jobs.some(isMoving);
  source.readOnly = jobs.some((job) => job.edit || job.history);
}

function tell(words, tone, ...buttons) {
  Object.assign(told, { hidden: false, className: `notice ${tone}` });
  told.querySelector("div").textContent = words;
  for (const button of told.querySelectorAll(".button")) button.hidden = !buttons.includes(button.id);
}

function numberLines() {
  if (editor.dataset.shows !== "yaml") return;
  const count = source.value.split("\n").length;
  const numbers = Array.from({ length: count }, (_, at) => at + 1).join("\n");
  const marks = [...editor.querySelectorAll("[data-line]")].map((fault) => {
    const mark = document.createElement("mark");
    mark.style.setProperty("--line-number", fault.dataset.line);
    return mark;
  });
  gutter.replaceChildren(numbers, ...marks);
  gutter.style.translate = `0 ${-source.scrollTop}px`;
}

function switchTo(view) {
  enqueue();
  editor.dataset.shows = view;
  for (const button of document.querySelectorAll("[data-view]")) button.ariaPressed = String(button.dataset.view === view);
  settleGraphs();
  numberLines();
}

// Doing

const choose = (name, then) => enqueue({ request: { chosen: name ?? null }, then });
const save = (then) => enqueue({ saves: true, then });
const travel = (history) => enqueue({ history });
const focusCanvas = () => (board.querySelector(".canvas") ?? $("#palette input")).focus();

function add(value, target) {
  const then = () => {
    board.querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    $("#name")?.focus();
    $("#name")?.select();
  };
  enqueue({ edit: { do: "add", value, target }, then });
}

function goToFault({ fault, of, line }) {
  if (editor.dataset.shows === "yaml" || !panel.querySelector(".field")) {
    switchTo("yaml");
    const lines = source.value.split("\n");
    const start = lines.slice(0, (line ?? 1) - 1).reduce((sum, each) => sum + each.length + 1, 0);
    source.focus();
    source.setSelectionRange(start, start + (lines[(line ?? 1) - 1]?.length ?? 0));
    source.scrollTop = ((line ?? 1) * source.scrollHeight) / lines.length - source.clientHeight / 2;
    return;
  }
  const path = JSON.parse(fault);
  const holds = (field) => JSON.parse(field.dataset.path).every((key, at) => key === path[at]);
  choose(of, () => ([...panel.querySelectorAll("[data-path]")].find(holds) ?? panel).focus());
}

function changeOf(field) {
  if (field === source) return { field, request: { text: source.value } };
  return { field, edit: { do: "set", path: JSON.parse(field.dataset.path), value: field.value } };
}

onDrags(editor, {
  drop: add,
  connect: (value, target) => enqueue({ edit: { do: "connect", value, target } }),
  tap: () => choose(null),
});

editor.addEventListener("input", ({ target }) => {
  if (target === source) numberLines();
  if (target === source || target.dataset.path) {
    // An emptied field may leave the form, which it must not do under someone's hands.
    soon(changeOf(target));
    if (!target.value.trim() && target !== source) clearTimeout(typing.timer);
  } else if (target.type === "search") {
    const wanted = target.value.trim().toLowerCase();
    for (const each of editor.querySelectorAll("[data-operator]")) each.hidden = !each.title.toLowerCase().includes(wanted);
  }
});

editor.addEventListener("change", ({ target }) => {
  enqueue(target.id === "name" ? { edit: { do: "rename", value: target.value } } : undefined);
});

editor.addEventListener("focusout", () => typing && enqueue());

editor.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const { value } = form.elements.value;
  if (form.dataset.do === "add") return add(value);
  enqueue({ edit: { do: "connect", value }, then: () => form.reset() });
});

editor.addEventListener("click", ({ target }) => {
  const { dataset } = target.closest("[data-operator], [data-step], [data-fault], [data-settings], [data-do]:not(form)") ?? {};
  if (!dataset) return;
  if (dataset.operator) add(dataset.operator);
  else if (dataset.fault) goToFault(dataset);
  else if (dataset.do) {
    const then = panel.contains(target) ? () => ($("#upstream") ?? panel).focus() : undefined;
    enqueue({ edit: { do: dataset.do, value: dataset.value, target: dataset.target }, then });
  } else choose(dataset.step, "settings" in dataset ? () => panel.focus() : undefined);
});

addEventListener("keydown", (event) => {
  if ($("dialog").open) return;
  const { key, target } = event;
  const { step } = target.dataset;
  const command = (event.ctrlKey || event.metaKey) && !event.altKey && key.toLowerCase();
  if (command === "s") {
    if (target.id === "name" && target.value !== chosen) enqueue({ edit: { do: "rename", value: target.value } });
    save();
  } else if (command === "z" && !target.matches("input, textarea")) travel(event.shiftKey ? undone : done);
  else if (step !== undefined && (key === "Enter" || key === " ")) choose(step, () => $("#name")?.focus());
  else if (step !== undefined && (key === "Delete" || key === "Backspace")) enqueue({ edit: { do: "remove", target: step }, then: focusCanvas });
  else if (key === "Escape" && panel.contains(target)) board.querySelector("[aria-pressed=true]")?.focus();
  else if (key === "Escape" && board.contains(target)) choose(null);
  else return;
  event.preventDefault();
});

addEventListener("beforeunload", (event) => {
  const isRenaming = $("#name") && $("#name").value.trim() !== chosen;
  if (isUnsaved() || isRenaming) event.preventDefault();
});

for (const button of document.querySelectorAll("[data-view]")) button.onclick = () => switchTo(button.dataset.view);
$("#undo").onclick = () => travel(done);
$("#redo").onclick = () => travel(undone);
$("#save").onclick = () => save();
$("#run").onclick = () => save(() => $("#trigger").click());
$("#retry").onclick = () => enqueue();
source.onscroll = () => (gutter.style.translate = `0 ${-source.scrollTop}px`);
source.value = text;
showState();
