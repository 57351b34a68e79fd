// The box that is searched on: [x, y, width, height] in the frame's pixels, or undefined.

import { rectangle } from "./overlays.js";

export function regionInAddress() {
  const text = new URLSearchParams(location.search).get("region");
  return /^\d+(,\d+){3}$/.test(text) ? text.split(",").map(Number) : undefined;
}

export function drawRegion(viewport, region, tools) {
  tools?.set("region", Boolean(region));
  viewport.draw("region", ...(region ? [rectangle(region)] : []));
}
