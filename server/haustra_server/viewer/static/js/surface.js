// The frame draped over its depth map, to be turned. It is drawn without WebGL, which thin clients lack.

import { depthMap, sample, SIDE } from "./depth.js";
import { clamp } from "./dom.js";

const GRID = SIDE / 2;
const TEXTURE = 512;
/** How deep the surface is drawn, against its width. Depth is relative, so this is a choice. */
const RELIEF = 0.55;
const START = { turn: -0.45, tilt: 0.5 };
const STEPS = { ArrowLeft: [-30, 0], ArrowRight: [30, 0], ArrowUp: [0, -30], ArrowDown: [0, 30] };

export class Surface {
  #canvas;
  #angles = START;
  #shown;
  #model;
  #due;

  constructor(canvas) {
    this.#canvas = canvas;
    let last;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      last = event;
    };
    canvas.onpointerup = canvas.onpointercancel = () => (last = undefined);
    canvas.onpointermove = (event) => {
      if (last) this.#turn(event.clientX - last.clientX, event.clientY - last.clientY);
      last &&= event;
    };
    canvas.ondblclick = () => {
      this.#angles = START;
      this.#redraw();
    };
    canvas.onkeydown = (event) => {
      if (!STEPS[event.key]) return;
      event.preventDefault();
      this.#turn(...STEPS[event.key]);
    };
  }

  /** Show what a viewport shows, which may be nothing. */
  async show({ sheet, image }) {
    if (this.#shown === sheet) return;
    [this.#shown, this.#model] = [sheet, undefined];
    this.#redraw();
    if (!sheet?.field) return;
    const [map] = await Promise.all([depthMap(sheet), image.decode()]);
    if (this.#shown !== sheet) return;
    const [, , width, height] = sheet.field;
    this.#model = {
      map,
      texture: sample(image, TEXTURE, sheet.field),
      shape: (width * sheet.aspect) / height,
    };
    this.#redraw();
  }

  #turn(right, down) {
    const { turn, tilt } = this.#angles;
    this.#angles = { turn: turn + right / 150, tilt: clamp(tilt + down / 150, -1.55, 1.55) };
    this.#redraw();
  }

  #redraw() {
    cancelAnimationFrame(this.#due);
    this.#due = requestAnimationFrame(() => {
      const picture = new ImageData(this.#canvas.width, this.#canvas.height);
      if (this.#model) paint(picture, this.#model, this.#angles);
      this.#canvas.getContext("2d").putImageData(picture, 0, 0);
    });
  }
}

/** The grid's corners on the canvas: x, y, nearness, and their place in the texture. */
function project({ map, shape }, { turn, tilt }, size) {
  const [wide, tall] = shape > 1 ? [1, 1 / shape] : [shape, 1];
  const [cosTurn, sinTurn, cosTilt, sinTilt] = [
    Math.cos(turn),
    Math.sin(turn),
    Math.cos(tilt),
    Math.sin(tilt),
  ];
  return Array.from({ length: GRID * GRID }, (_, at) => {
    const [column, row] = [at % GRID, Math.floor(at / GRID)];
    const depth = map[(row * SIDE + column) * (SIDE / GRID)];
    if (!depth) return undefined;
    const [u, v] = [(column + 0.25) / GRID, (row + 0.25) / GRID];
    const [x, y, z] = [(u - 0.5) * wide, (v - 0.5) * tall, (0.5 - depth / 255) * RELIEF];
    const turned = z * cosTurn - x * sinTurn;
    return {
      x: size * (0.5 + 0.82 * (x * cosTurn + z * sinTurn)),
      y: size * (0.5 + 0.82 * (y * cosTilt + turned * sinTilt)),
      near: size * 0.82 * (turned * cosTilt - y * sinTilt),
      u: u * TEXTURE,
      v: v * TEXTURE,
    };
  });
}

function paint(picture, model, angles) {
  const corners = project(model, angles, picture.width);
  const nearest = new Float32Array(picture.width * picture.height).fill(-Infinity);
  for (let at = 0; at < GRID * (GRID - 1); at++) {
    const [a, b, c, d] = [corners[at], corners[at + 1], corners[at + GRID], corners[at + GRID + 1]];
    if (!(a && b && c && d) || at % GRID === GRID - 1) continue;
    fill(picture, nearest, model.texture, a, b, c);
    fill(picture, nearest, model.texture, d, c, b);
  }
}

/** One triangle, by barycentric weights against a depth buffer. The back of the wall is dim. */
function fill({ data, width, height }, nearest, texture, a, b, c) {
  const area = (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
  const light = area > 0 ? 1 : 0.55;
  const right = Math.min(Math.max(a.x, b.x, c.x), width - 1);
  const bottom = Math.min(Math.max(a.y, b.y, c.y), height - 1);
  for (let y = Math.max(Math.ceil(Math.min(a.y, b.y, c.y)), 0); y <= bottom; y++) {
    for (let x = Math.max(Math.ceil(Math.min(a.x, b.x, c.x)), 0); x <= right; x++) {
      const p = ((b.x - x) * (c.y - y) - (b.y - y) * (c.x - x)) / area;
      const q = ((c.x - x) * (a.y - y) - (c.y - y) * (a.x - x)) / area;
      const r = 1 - p - q;
      const near = p * a.near + q * b.near + r * c.near;
      const at = y * width + x;
      if (!(Math.min(p, q, r) > -1e-6 && near > nearest[at])) continue;
      nearest[at] = near;
      const from =
        4 *
        (Math.floor(p * a.v + q * b.v + r * c.v) * TEXTURE +
          Math.floor(p * a.u + q * b.u + r * c.u));
      for (let channel = 0; channel < 3; channel++)
        data[4 * at + channel] = texture[from + channel] * light;
      data[4 * at + 3] = 255;
    }
  }
}
