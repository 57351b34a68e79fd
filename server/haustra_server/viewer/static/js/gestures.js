// Mouse, pen and fingers on a viewport. A drag draws a box on a fitted frame, and pans a zoomed one.

import { rectangle } from "./overlays.js";

const SMALLEST_BOX = 16;

export function followGestures(viewport, boxes) {
  const { element } = viewport;
  const pointers = new Map();
  let corner;

  const at = (event) => {
    const { left, top } = element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const endBox = () => {
    corner = undefined;
    viewport.draw("dragged");
  };

  element.onpointerdown = (event) => {
    if (!viewport.sheet || event.button === 2) return;
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, at(event));
    endBox();
    const boxing = event.shiftKey || viewport.view.zoom === 1;
    if (boxes && boxing && pointers.size === 1 && event.button === 0) corner = at(event);
  };
  element.onpointermove = (event) => {
    if (!pointers.has(event.pointerId) || !viewport.sheet) return;
    const before = grip(pointers);
    const after = grip(pointers.set(event.pointerId, at(event)));
    if (corner) return viewport.draw("dragged", rectangle(viewport.boxBetween(corner, at(event))));
    if (before.spread) viewport.zoomBy(after.spread / before.spread, before.centre);
    viewport.panBy(after.centre[0] - before.centre[0], after.centre[1] - before.centre[1]);
  };
  element.onpointerup = element.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    const box =
      corner &&
      viewport.sheet &&
      event.type === "pointerup" &&
      viewport.boxBetween(corner, at(event));
    endBox();
    if (box && Math.min(box[2], box[3]) >= SMALLEST_BOX) {
      viewport.dispatchEvent(new CustomEvent("box", { detail: box }));
    }
  };
  element.ondblclick = (event) =>
    viewport.view.zoom > 1 ? viewport.fit() : viewport.zoomBy(2.5, at(event));
  element.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      viewport.zoomBy(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), at(event));
    },
    { passive: false },
  );
}

/** Where one or two pointers hold the frame, and how far apart. */
function grip(pointers) {
  const [a, b = a] = pointers.values();
  return {
    centre: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2],
    spread: Math.hypot(a[0] - b[0], a[1] - b[1]),
  };
}
