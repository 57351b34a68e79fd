// Shapes for a viewport's layers, in the frame's pixels.

import { svg } from "./dom.js";

// As shares of the field's box: horizontal, vertical, primary and secondary diagonal.
const ENDS = [
  [0, 0.5, 1, 0.5],
  [0.5, 0, 0.5, 1],
  [0, 0, 1, 1],
  [1, 0, 0, 1],
];

export const rectangle = ([x, y, width, height]) => svg("rect", { x, y, width, height });

export const polygon = (corners) => svg("polygon", { points: corners.join(" ") });

/** A line of no length, so that its round cap keeps one size at any zoom. */
export const dot = ([x, y], attributes) => svg("path", { d: `M${x} ${y}h0`, ...attributes });

function along([x, y, width, height], [x1, y1, x2, y2], share) {
  return [x + width * (x1 + (x2 - x1) * share), y + height * (y1 + (y2 - y1) * share)];
}

export function depthLines(field) {
  return ENDS.map((ends, line) => {
    const points = [0, 1].map((share) => along(field, ends, share)).join(" ");
    return svg("polyline", { points, class: `line-${line}` });
  });
}

/** Where a place on the plot lies on each of the four lines. */
export function placesOnLines(field, share) {
  return ENDS.map((ends, line) => dot(along(field, ends, share), { class: `line-${line}` }));
}
