// Keeps the element "live" up to date by loading its page again. Everything else works without this.

const PAUSE_MS = 1500;
let pressed = false;
addEventListener("pointerdown", () => (pressed = true));
addEventListener("pointerup", () => setTimeout(() => (pressed = false)));
addEventListener("pointercancel", () => (pressed = false));

function show(page) {
  const old = document.getElementById("live");
  const fresh = page.getElementById("live") ?? page.querySelector(".run");
  // Replacing it would swallow a click, or drop an error that is being copied.
  if (pressed || !getSelection().isCollapsed || old.isEqualNode(fresh)) return;
  const focused = old.contains(document.activeElement) && document.activeElement.outerHTML;
  old.replaceWith(fresh);
  if (focused) [...fresh.querySelectorAll("a, button")].find((one) => one.outerHTML === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  if (!document.getElementById("live")) return;
  const started = performance.now();
  if (!document.hidden) {
    try {
      const answer = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(30000) });
      if (answer.ok) show(new DOMParser().parseFromString(await answer.text(), "text/html"));
      document.getElementById("offline").hidden = answer.ok;
    } catch {
      document.getElementById("offline").hidden = false;
    }
  }
  // A page that is slow to make is asked for less often.
  setTimeout(refresh, Math.max(PAUSE_MS, 4 * (performance.now() - started)));
}

setTimeout(refresh, PAUSE_MS);
