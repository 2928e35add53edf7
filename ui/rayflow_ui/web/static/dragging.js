// Dragging in the editor: an operator onto the canvas, and a wire from one task to another.

const LEAST_MOVE = 5; // Pixels. Less is a click.

// `drop` gets the operator and the task or group under it, if any. `connect` gets the wire's two ends.
// `tap` is a click on the empty canvas that did not pan it.
export function onDrags(editor, { drop, connect, tap }) {
  const band = document.querySelector("#band path");
  const isFar = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) >= LEAST_MOVE;
  let pressed;

  editor.addEventListener("click", (click) => {
    if (pressed?.target.matches(".canvas, .canvas > svg") && click.target.closest(".canvas") && !isFar(pressed, click)) tap();
  });

  editor.addEventListener("pointerdown", (down) => {
    pressed = down;
    const port = down.target.closest(".port");
    const operator = down.pointerType !== "touch" && down.target.closest("[data-operator]"); // A finger scrolls the list.
    if (down.button || !(port || operator)) return;
    const listening = new AbortController();
    const on = (name, listener) => addEventListener(name, listener, { signal: listening.signal, capture: true });
    const from = port?.closest("[data-step]");
    let ghost, over, isDragging;

    function under({ clientX, clientY }) {
      const element = document.elementFromPoint(clientX, clientY);
      const step = element?.closest("[data-step]");
      return { isOnBoard: Boolean(element?.closest("#board")), step: step === from ? null : step };
    }

    function end() {
      listening.abort();
      ghost?.remove();
      band.removeAttribute("d");
      over?.classList.remove("over");
      editor.classList.remove("dragging");
    }

    on("pointermove", (move) => {
      const { clientX: x, clientY: y } = move;
      isDragging ||= isFar(down, move);
      if (!isDragging) return;
      editor.classList.add("dragging");
      over?.classList.remove("over");
      (over = under(move).step)?.classList.add("over");
      if (port) {
        band.setAttribute("d", `M${down.clientX} ${down.clientY}c50 0 ${x - down.clientX - 50} ${y - down.clientY} ${x - down.clientX} ${y - down.clientY}`);
        return;
      }
      if (!ghost) {
        ghost = Object.assign(document.createElement("div"), { className: "ghost" });
        ghost.append(...operator.cloneNode(true).childNodes);
        document.body.append(ghost);
      }
      ghost.style.translate = `${x + 8}px ${y + 8}px`;
    });

    on("pointerup", (up) => {
      end();
      if (!isDragging) return;
      const { isOnBoard, step } = under(up);
      if (port && step) connect(from.dataset.step, step.dataset.step);
      if (operator && isOnBoard) drop(operator.dataset.operator, step?.dataset.step);
    });

    on("pointercancel", end);
    on("keydown", (event) => event.key === "Escape" && (event.stopPropagation(), end()));
  });
}
