// A frame's depth map, and its overlay: bright is near and dark is far, as under the lamp.

import { html } from "./dom.js";
import { depthLines } from "./overlays.js";

export const SIDE = 256;
// Five steps of viridis, from near to far. The legend in viewport.css has the same.
const COLOURS = [
  [253, 231, 37],
  [94, 201, 98],
  [33, 145, 140],
  [59, 82, 139],
  [68, 1, 84],
];
const maps = new WeakMap();

/** RGBA bytes of a part of an image, resampled to a square. */
export function sample(image, side, part = [0, 0, image.naturalWidth, image.naturalHeight]) {
  const context = html("canvas", { width: side, height: side }).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(image, ...part, 0, 0, side, side);
  return context.getImageData(0, 0, side, side).data;
}

/** SIDE × SIDE depths from 1 (near) to 255 (far), with 0 where there is no tissue. */
export function depthMap(sheet) {
  if (!maps.has(sheet)) {
    const image = html("img", { src: sheet.depth });
    maps.set(
      sheet,
      image.decode().then(() => sample(image, SIDE).filter((_, at) => at % 4 === 0)),
    );
  }
  return maps.get(sheet);
}

/** Show or hide a viewport's depth overlay and lines. `wanted` is asked again after each wait. */
export async function drawDepth(viewport, wanted) {
  const { sheet } = viewport;
  if (!sheet?.field) return;
  viewport.draw("lines", ...(wanted("lines") ? depthLines(sheet.field) : []));
  const map = wanted("depth") && (await depthMap(sheet));
  if (viewport.sheet === sheet)
    viewport.cover(map && wanted("depth") && coloured(map), sheet.field);
}

function coloured(map) {
  const pixels = new ImageData(SIDE, SIDE);
  map.forEach((depth, at) => {
    const place = (depth / 256) * (COLOURS.length - 1);
    const [near, far] = COLOURS.slice(Math.floor(place));
    const colour = near.map((value, channel) => value + (far[channel] - value) * (place % 1));
    pixels.data.set([...colour, depth ? 255 : 0], 4 * at);
  });
  const canvas = html("canvas", { width: SIDE, height: SIDE });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}
