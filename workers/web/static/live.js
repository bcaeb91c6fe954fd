// Keeps a page that has the element "live" up to date by loading it again. Everything else works without this.

import { morph, steadily } from "./morph.js";

const PAUSE_MS = 1500, TYPING_MS = 200, OLD_MS = 10_000, TIMEOUT_MS = 30_000, MESSAGE_MS = 20_000, FAILURE_MS = 120_000;
const byId = (id) => document.getElementById(id);
// `latest` is the newest page that has come, and `trouble` says why no newer one has.
let latest = null, askedAt = Date.now(), trouble = "", isHeld = false, isLoggedOut = false, timer, asking;
const isLive = () => !isLoggedOut && Boolean((latest ?? document).getElementById("live"));

function addButton(parent, label, onclick) {
  return parent.appendChild(Object.assign(document.createElement("button"), { type: "button", textContent: label, onclick }));
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function sayAge() {
  const seconds = Math.round((Date.now() - askedAt) / 1000), isLate = isLive() && seconds * 1000 > OLD_MS;
  const age = seconds < 120 ? `${seconds} s` : seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
  setText(byId("age"), trouble || isLate || (!isLive() && seconds >= 60) ? `${age} old` : isLive() ? "live" : "");
  setText(byId("offline").firstElementChild, trouble && `This page is out of date. ${trouble}`);
  byId("offline").hidden = !trouble;
  byId("held").hidden = !isHeld;
}

function show(force = false) {
  const update = () => (isHeld = morph(byId("page"), latest.getElementById("page"), force));
  steadily(update, force);
  document.title = latest.title;
  setText(byId("as-of"), latest.getElementById("as-of").textContent);
  sayAge();
}

// Gives the page, or else why there is none.
async function load(signal) {
  try {
    // The header keeps the message of an action for the page that the user is sent to.
    const answer = await fetch(location.origin + location.pathname + location.search, { signal, redirect: "manual", headers: { "X-Refresh": "1" } });
    // A proxy with single sign-on redirects to its login.
    if (answer.status === 401 || answer.type === "opaqueredirect") return { why: "Your login has expired. Reload the page to log in.", needsLogin: true };
    const page = new DOMParser().parseFromString(await answer.text(), "text/html"), cause = page.getElementById("cause");
    if (page.getElementById("page") && (!cause || byId("cause"))) return { page };
    if (cause) return { why: `${page.querySelector("h1").textContent}. ${cause.textContent}` };
    return { why: `A server in front of the dashboard answered with ${answer.status} ${answer.statusText}.` };
  } catch (error) {
    if (error.name === "TimeoutError") return { why: `The dashboard took more than ${TIMEOUT_MS / 1000} s to make it.` };
    return { why: navigator.onLine ? "The dashboard does not answer." : "This device is offline." };
  }
}

async function refresh(force = false) {
  clearTimeout(timer);
  asking?.abort();
  const own = (asking = new AbortController()), started = Date.now();
  if (!document.hidden) {
    const { page, why = "", needsLogin = false } = await load(AbortSignal.any([own.signal, AbortSignal.timeout(TIMEOUT_MS)]));
    if (own.signal.aborted) return;
    trouble = why;
    // Asking again with an old password would count as a wrong login each time.
    isLoggedOut = needsLogin;
    if (page) {
      [latest, askedAt] = [page, started];
      show(force);
    }
    sayAge();
  }
  // A page that is slow to make is asked for less often.
  if (isLive()) timer = setTimeout(refresh, Math.min(Math.max(PAUSE_MS, 4 * (Date.now() - started)), TIMEOUT_MS));
}

function search(form) {
  clearTimeout(timer);
  asking?.abort();
  timer = setTimeout(() => {
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
    history.replaceState(null, "", location.origin + location.pathname + (query && `?${query}`));
    refresh(true);
  }, TYPING_MS);
}

function expire(message) {
  const dismiss = () => steadily(() => message.remove());
  addButton(message, "Dismiss", () => message.remove());
  const dismissIfIdle = () => (document.hidden || message.matches(":hover, :focus-within") ? setTimeout(dismissIfIdle, MESSAGE_MS) : dismiss());
  setTimeout(dismissIfIdle, message.matches(".bad") ? FAILURE_MS : MESSAGE_MS);
}

addButton(byId("held"), "Show them", () => show(true));
addButton(byId("offline"), "Reload", () => location.reload());
document.querySelectorAll(".message").forEach(expire);
addEventListener("input", ({ target }) => target.form?.matches("[data-live-search]") && search(target.form));
document.addEventListener("visibilitychange", () => !document.hidden && isLive() && refresh());
// What was held back is shown once the user has let go of it, also on a page that has stopped asking.
setInterval(() => (isHeld && !byId("held").matches(":hover, :focus-within") ? show() : sayAge()), 1000);
if (isLive()) timer = setTimeout(refresh, PAUSE_MS);
sayAge();
