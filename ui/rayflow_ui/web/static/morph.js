// Make what is on the screen equal to new HTML, and touch only what differs. Focus, scrolling and selections survive.

const OURS = new Set(["style", "open"]); // The server never sets these.
const BLOCKS = "main, section, .log, .actions, .heading"; // Blanks between their children mean nothing.

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

export function morph(old, fresh) {
  for (const parent of [old, fresh]) if (parent.matches?.(BLOCKS) ?? true) dropBlanks(parent);
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id).filter(Boolean));
  const kinds = new Set(wanted.map(kind));
  let at = old.firstChild;
  const drop = () => {
    const gone = at;
    at = at.nextSibling;
    gone.remove();
  };
  for (const node of wanted) {
    // When a notice or a log's first line goes, what follows must stay what it is.
    while (at && !(at.id ? ids.has(at.id) : kinds.has(kind(at)))) drop();
    if (!isAlike(at, node)) {
      old.insertBefore(node, at);
      continue;
    }
    if (!at.isEqualNode(node)) update(at, node);
    at = at.nextSibling;
  }
  while (at) drop();
}

function dropBlanks(parent) {
  for (const node of [...parent.childNodes]) if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
}

const kind = (node) => `${node.nodeName} ${node instanceof HTMLElement ? node.classList[0] : ""}`;
const isAlike = (a, b) => a && a.id === b.id && kind(a) === kind(b);

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !OURS.has(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  morph(old, fresh);
}
