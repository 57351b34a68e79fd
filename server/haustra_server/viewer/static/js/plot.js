// Depth lines as a plot: the place along a line across, and depth upwards.

import { svg } from "./dom.js";

/** Each curve is 256 depths and its classes. */
export function plot(element, curves) {
  element.setAttribute("viewBox", "0 -6 255 267");
  element.setAttribute("preserveAspectRatio", "none");
  const grid = [64, 128, 191].map((at) => `M0 ${at}H255M${at} -6V261`).join("");
  element.replaceChildren(
    svg("path", { d: grid, class: "grid" }),
    ...curves.map(([depths, classes]) =>
      svg("polyline", {
        points: depths.map((depth, x) => `${x},${255 - depth}`).join(" "),
        class: classes,
      }),
    ),
  );
}
