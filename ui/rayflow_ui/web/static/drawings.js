// Panning and zooming graphs, and moving through the grid with the arrow keys.

const LEAST_READABLE = 0.62;

const natural = (svg) => svg.viewBox.baseVal;
const fitting = (canvas, { width, height }) => Math.min(1.1, (canvas.clientWidth - 2) / width, (canvas.clientHeight - 2) / height);
const chosen = new WeakMap(); // The scale of each graph that someone has zoomed.

// Call after each change. A graph is moved only when it first appears.
export function settleGraphs() {
  for (const canvas of document.querySelectorAll(".canvas")) {
    if (!canvas.clientWidth) continue; // It is hidden.
    const svg = canvas.firstElementChild;
    const isNew = !svg.style.width;
    const scale = chosen.get(svg) ?? Math.max(LEAST_READABLE, fitting(canvas, natural(svg)));
    svg.style.width = `${natural(svg).width * scale}px`;
    const node = [".failed", ".running", ".here", ".node"].map((each) => svg.querySelector(each)).find(Boolean);
    if (isNew && node) {
      const [inner, outer] = [node, canvas].map((each) => each.getBoundingClientRect());
      canvas.scrollBy(inner.x + inner.width / 2 - outer.x - outer.width / 2, inner.y - outer.y - outer.height / 2);
    }
  }
}

function zoom(canvas, factor, point) {
  const svg = canvas.firstElementChild;
  const [before, frame] = [svg, canvas].map((each) => each.getBoundingClientRect());
  const [x, y] = point ?? [frame.x + frame.width / 2, frame.y + frame.height / 2];
  const fit = fitting(canvas, natural(svg));
  chosen.set(svg, Math.min(2.5, Math.max(Math.min(fit, 0.3), factor ? (before.width / natural(svg).width) * factor : fit)));
  settleGraphs();
  const after = svg.getBoundingClientRect();
  const grown = after.width / before.width;
  canvas.scrollBy(after.x + (x - before.x) * grown - x, after.y + (y - before.y) * grown - y);
}

addEventListener("resize", settleGraphs);

addEventListener("click", ({ target }) => {
  const button = target.closest("[data-zoom]");
  if (button) zoom(button.closest(".graph").firstElementChild, Number(button.dataset.zoom));
});

addEventListener(
  "wheel",
  (event) => {
    const canvas = event.target.closest(".canvas");
    if (!canvas || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    zoom(canvas, Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100), [event.clientX, event.clientY]);
  },
  { passive: false },
);

addEventListener("pointerdown", (down) => {
  const canvas = down.target.closest(".canvas");
  if (!canvas || down.pointerType !== "mouse" || down.button || down.target.closest("a[href], [role=button]")) return;
  if (down.offsetX >= canvas.clientWidth && down.target === canvas) return; // On a scroll bar.
  if (down.offsetY >= canvas.clientHeight && down.target === canvas) return;
  canvas.setPointerCapture(down.pointerId);
  canvas.onpointermove = (move) => canvas.scrollBy(-move.movementX, -move.movementY);
  canvas.onlostpointercapture = () => (canvas.onpointermove = null);
});

const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

addEventListener("keydown", (event) => {
  const cell = event.target.closest(".grid :is(td, th)");
  if (!cell || !(event.key in STEPS) || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [down, right] = STEPS[event.key];
  const rows = cell.closest("table").rows;
  let [row, column] = [cell.parentElement.rowIndex, cell.cellIndex];
  for (let next; (next = rows[(row += down)]?.cells[(column += right)]); ) {
    if (next.querySelector("a")) return next.querySelector("a").focus();
  }
});
