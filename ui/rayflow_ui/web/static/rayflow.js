// Live updates, dialogs and preferences. Pages and forms work without this, as plain links and posts.

import { settleGraphs } from "./drawings.js";
import { morph, parse } from "./morph.js";

const [main, dialog, lamp] = ["main", "dialog", "#live"].map((each) => document.querySelector(each));

// Showing content

function show(content) {
  const log = main.querySelector("[data-follows] .log");
  const wasAtEnd = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 30;
  morph(main, content);
  settle(wasAtEnd, !log);
}

function settle(follows, isNew) {
  settleGraphs();
  tick();
  const focus = isNew && main.querySelector(".log .focus");
  if (focus) focus.parentElement.scrollTop = focus.offsetTop - 80;
  else if (follows) main.querySelector("[data-follows] .log")?.scrollTo(0, 1e9);
}

function tick() {
  for (const each of main.querySelectorAll("[data-since]")) {
    const seconds = Math.max(0, Math.floor(Date.now() / 1000 - each.dataset.since));
    const minutes = Math.floor(seconds / 60);
    const long = minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
    each.textContent = minutes ? long : `${seconds} s`;
  }
}

let visits = 0;

// Another view of this page, or this one anew, in place. Anything but a page is left to the browser to show.
async function visit(url) {
  const number = ++visits;
  stream?.close();
  const answer = await fetch(url).catch(() => null);
  const html = await answer?.text();
  if (number !== visits) return;
  if (!answer || answer.status >= 500) return url === location.href ? listen() : location.assign(url);
  if (!answer.ok || answer.redirected) return url === location.href ? location.reload() : location.assign(url);
  history.replaceState(null, "", url);
  show(parse(html).querySelector("main"));
  if (!searchOn()) listen();
}

function searchOn() {
  const onward = main.querySelector("[data-onward]");
  return onward && visit(onward.href);
}

// Live updates

let stream, retry;

function listen() {
  stream?.close();
  clearTimeout(retry);
  // A browser has six connections to a server, so tabs that nobody looks at give theirs up.
  if (!main.hasAttribute("data-live") || document.hidden) return;
  stream = new EventSource(location.href);
  stream.onmessage = ({ data }) => {
    Object.assign(lamp, { hidden: false, className: "success", textContent: "Live" });
    show(parse(data));
  };
  stream.onerror = ({ target }) => {
    Object.assign(lamp, { hidden: false, className: "warning", textContent: "Reconnecting" });
    if (target.readyState === EventSource.CLOSED) retry = setTimeout(() => visit(location.href), 2000);
  };
}

// Dialogs

async function send(url, options) {
  const answer = await fetch(url, options).catch(() => null);
  if (answer?.redirected) return { next: new URL(answer.url) };
  const page = answer && parse(await answer.text());
  const form = page?.querySelector(".dialog");
  const problem = page?.querySelector("[role=alert]")?.textContent;
  return { form, problem: problem || "The server gave no usable answer. Look before you try again." };
}

function open(form) {
  dialog.replaceChildren(form);
  dialog.showModal();
  form.querySelector(".fields > label :is(input, select, textarea)")?.focus();
}

function complain(form, problem) {
  const notice = Object.assign(document.createElement("div"), { className: "notice error", role: "alert", textContent: problem });
  if (form.querySelector(".outcome")) form.querySelector(".outcome").replaceChildren(notice);
  else main.prepend(notice);
}

async function submit(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  if (!body.has("_back")) body.set("_back", location.pathname + location.search);
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  previews++;
  const { next, form: again, problem } = await send(form.getAttribute("action"), { method: "POST", body });
  form.ariaBusy = null;
  if (next?.pathname === "/login" && next.searchParams.has("next") && dialog.contains(form)) {
    complain(form, "Your login has ended, so nothing was done. Log in again in another tab, then send this again.");
  } else if (next) {
    dialog.close();
    if (next.pathname !== location.pathname) location.assign(next);
    else if (!main.querySelector("[data-unsaved]")) visit(location.href); // That would undo someone's work.
  } else if (again && !again.matches("form")) open(again);
  else {
    complain(form, problem);
    form.querySelector(".outcome")?.scrollIntoView({ block: "center" });
  }
}

let previews = 0;
let typing;

async function preview(form) {
  const number = ++previews;
  const body = new URLSearchParams([...new FormData(form), ["_preview", ""]]);
  const { form: again, problem } = await send(form.getAttribute("action"), { method: "POST", body });
  if (number !== previews) return;
  if (again) form.querySelector(".outcome").replaceChildren(...again.querySelector(".outcome").childNodes);
  else complain(form, problem);
}

addEventListener("click", async (event) => {
  const { target } = event;
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.firstElementChild.contains(target)) menu.open = false;
  const link = target.closest("[data-dialog], [data-soft], dialog [data-close]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const url = link.getAttribute("href");
  if (link.matches("[data-close]")) return dialog.close();
  if (link.matches("[data-soft]")) return visit(url);
  const { form } = await send(url);
  form ? open(form) : location.assign(url);
});

addEventListener("submit", (event) => {
  if (!event.target.matches("dialog form, [data-quick]")) return;
  event.preventDefault();
  submit(event.target, event.submitter);
});

addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-previews]")) return;
  clearTimeout(typing);
  typing = setTimeout(preview, target.matches("[type=radio], [type=checkbox]") ? 0 : 300, target.form);
});

dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());

// Preferences. The server reads them, so that a page is right when it is first drawn.

function prefer(name, value) {
  document.cookie = `rayflow_${name}=${value}; path=/; max-age=31536000; samesite=lax`;
}

const zone = document.querySelector("#zone");

function listZones() {
  const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const names = new Set([zone.value, own, "UTC", ...Intl.supportedValuesOf("timeZone")]);
  if (zone.length === 1) zone.replaceChildren(...[...names].map((name) => new Option(name)));
}

zone?.addEventListener("pointerenter", listZones);
zone?.addEventListener("focus", listZones);
zone?.addEventListener("change", () => {
  prefer("zone", zone.value);
  location.reload();
});

document.querySelector("#theme")?.addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  prefer("theme", (dataset.theme = isDark ? "light" : "dark"));
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") for (const menu of document.querySelectorAll(".menu[open]")) menu.open = false;
  if (event.key !== "/" || event.target.matches("input, textarea, select") || dialog.open) return;
  event.preventDefault();
  (main.querySelector("[type=search]") ?? document.querySelector("[type=search]"))?.select();
});

document.addEventListener("visibilitychange", listen);
addEventListener("pagehide", () => stream?.close());
setInterval(tick, 1000);
main.querySelector(".grid")?.scrollTo(1e9, 0);
const tab = main.querySelector(".tabs [aria-current]");
tab?.parentElement.scrollBy(tab.getBoundingClientRect().x - innerWidth / 2, 0);
settle(true, true);
if (!searchOn()) listen();
