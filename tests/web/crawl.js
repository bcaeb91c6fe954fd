// Gives what is wrong with the page at its present width.
() => {
  const faults = [], all = (selector) => [...document.querySelectorAll(selector)];
  const shown = (selector) => all(selector).filter((one) => one.checkVisibility());
  const fault = (what, one) => faults.push(`${what}: ${one.outerHTML.slice(0, 140)}`);
  all("details").forEach((one) => (one.open = true));
  const text = document.body.innerText;

  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) {
    fault("sideways scroll", shown("body *").findLast((one) => one.getBoundingClientRect().right > root.clientWidth) ?? root);
  }
  for (const name of shown("tbody th, h1")) {
    const room = name.getBoundingClientRect().width, words = name.innerText.split(/\s+/);
    if (room < 7 * Math.min(Math.max(...words.map((word) => word.length)), 20)) fault("squeezed name", name);
  }
  for (const one of all("[title], svg title")) {
    if (!text.includes((one.getAttribute("title") ?? one.textContent).trim())) fault("only on hover", one);
  }
  for (const [time] of text.matchAll(/\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?![\d:.]*( [A-Z]{3}|Z|[+-]\d\d)).{0,12}/g)) faults.push(`no zone: ${time}`);
  if (all("h1").length !== 1) faults.push("not one h1");
  for (const heading of shown("thead th")) if (!heading.textContent.trim()) fault("column without a heading", heading.parentNode);

  for (const control of shown("a[href], button, input, select, textarea, summary")) {
    const isField = control.matches("input, select, textarea");
    const name = control.getAttribute("aria-label") ?? (isField ? control.labels[0] : control)?.textContent;
    if (!name?.trim()) fault("no name", control);
    control.focus({ preventScroll: true });
    if (!control.disabled && (control.tabIndex < 0 || document.activeElement !== control)) fault("Tab cannot reach", control);
    const needsFinger = innerWidth < 600 && control.matches("button, select, input:not([type=checkbox], [type=radio])");
    if (needsFinger && control.getBoundingClientRect().height < 36) fault("too small to touch", control);
  }

  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = (colour) => [0.2126, 0.7152, 0.0722].reduce((sum, share, at) => sum + share * linear(channels(colour)[at]), 0.05);
  const behind = (one) => {
    const colour = getComputedStyle(one).backgroundColor;
    return channels(colour)[3] === 0 ? behind(one.parentElement) : colour;
  };
  for (const one of shown("body *").filter((one) => !one.childElementCount && one.textContent.trim())) {
    const ratio = light(getComputedStyle(one).color) / light(behind(one));
    if (Math.max(ratio, 1 / ratio) < 4.5) fault("low contrast", one);
  }
  return faults;
}
