// Makes an element equal to a fresh copy of it, but for what the user is pointing at, reading or typing in.

let pointed = null, selectedRange = null;
addEventListener("pointerover", (event) => (pointed = event.target));
addEventListener("pointerout", () => (pointed = null));

const isSelected = (node) => Boolean(selectedRange?.intersectsNode(node));
const isInUse = (node) => node.contains(pointed) || node.contains(document.activeElement) || isSelected(node);
// Plain text may go from under the pointer, but a control may not.
const isNeeded = (node) => isSelected(node) || [document.activeElement, pointed?.closest("a, button")].some((one) => one && node.contains(one));

// Rows, buttons and links are items: one of them never turns into another.
function itemKey(node) {
  if (node.nodeName === "BUTTON") return `${node.name}=${node.value} ${node.textContent}`;
  return node.dataset?.key ?? node.dataset?.table ?? node.getAttribute?.("href");
}

function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.data.trim() ? node.nodeName : "space";
  // What the user has chosen in a list must keep its meaning.
  if (node.nodeName === "OPTION") return `OPTION ${node.value}`;
  const id = node.getAttribute("id");
  return `${node.nodeName} ${itemKey(node) ?? (id === "live" ? null : id) ?? node.getAttribute("name")}`;
}

// Maps each fresh child to the old one that stands for it. Those in use choose first.
function pair(old, fresh) {
  const waiting = new Map(), pairs = new Map(), children = [...old.childNodes];
  for (const node of fresh.childNodes) {
    const key = keyOf(node);
    if (!waiting.has(key)) waiting.set(key, []);
    waiting.get(key).push(node);
  }
  const settled = children.filter(isInUse).filter((node) => {
    const alike = waiting.get(keyOf(node)) ?? [], at = alike.findIndex((one) => one.isEqualNode(node));
    return at >= 0 && pairs.set(alike.splice(at, 1)[0], node);
  });
  for (const node of children) {
    const match = !settled.includes(node) && waiting.get(keyOf(node))?.shift();
    if (match) pairs.set(match, node);
  }
  return pairs;
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
}

// A node that is moved loses its focus and selection, so the others move around it.
function arrange(parent, wanted) {
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    const mustStay = node.parentNode === parent && isInUse(node);
    while (mustStay && next !== node) {
      next = next.nextSibling;
      next.previousSibling.remove();
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// A phone has no pointer, so a list that one has scrolled into counts as being read.
function isBeingRead(items) {
  const rows = items.filter((item) => !item.matches("a, button"));
  return rows.length > 1 && rows[0].getBoundingClientRect().top < 0 && rows.at(-1).getBoundingClientRect().bottom > 0;
}

// Says whether anything was held back. With `force`, nothing is. Call it within `steadily`.
export function morph(old, fresh, force) {
  if (old.isEqualNode(fresh)) return false;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!force && isSelected(old)) return true;
    old.data = fresh.data;
    return false;
  }
  copyAttributes(old, fresh);
  const children = [...old.childNodes], items = children.filter(itemKey), pairs = pair(old, fresh);
  const wanted = [...fresh.childNodes].map((node) => pairs.get(node) ?? node.cloneNode(true));
  const kept = new Set(wanted), gone = children.filter((node) => !kept.has(node)), wantedItems = wanted.filter(itemKey);
  const itemsMove = items.length !== wantedItems.length || items.some((item, at) => item !== wantedItems[at]);
  const keepsOrder = !force && itemsMove && (items.some(isInUse) || isBeingRead(items));
  const staying = force ? [] : gone.filter((node) => keepsOrder || isNeeded(node));
  for (const node of staying) {
    node.classList?.add("outdated");
    wanted.splice(children.indexOf(node), 0, node);
  }
  if (!keepsOrder) arrange(old, wanted);
  let held = keepsOrder || staying.length > 0;
  for (const [freshChild, oldChild] of pairs) held = morph(oldChild, freshChild, force) || held;
  return held;
}

function isOnScreen(element) {
  const box = element?.closest("#page") && element.getBoundingClientRect();
  return box && box.bottom > 0 && box.top < innerHeight;
}

// Makes a change, and keeps what is in use at its place in the window. Where scrolling cannot do that, a margin does.
export function steadily(change, force) {
  const main = document.querySelector("main"), selection = getSelection();
  // Reading the selection lays the page out again, so it is read only once.
  selectedRange = selection.isCollapsed ? null : selection.getRangeAt(0);
  const selected = selectedRange?.startContainer.parentElement;
  const used = force ? [] : [pointed?.closest("a, button, tr, li, p, pre"), selected, document.activeElement];
  const anchor = used.find(isOnScreen), top = anchor?.getBoundingClientRect().top;
  const moved = () => (anchor?.isConnected ? Math.round(anchor.getBoundingClientRect().top - top) : 0);
  main.style.minHeight = main.style.marginTop = "";
  change();
  if (moved() > 0) main.style.minHeight = `${scrollY + moved() + innerHeight}px`;
  if (moved()) scrollBy(0, moved());
  if (moved() < 0) main.style.marginTop = `${-moved()}px`;
}
