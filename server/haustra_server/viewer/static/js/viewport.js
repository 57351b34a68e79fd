// One frame, with zoom, pan and layers drawn in the frame's own pixels.

import { clamp, html, svg } from "./dom.js";
import { followGestures } from "./gestures.js";

const FIT = { zoom: 1, x: 0.5, y: 0.5 };
const MOST_ZOOM = 12;

/** Emits "view" when it is zoomed, panned or resized, and "box" when a box is dragged. */
export class Viewport extends EventTarget {
  /** `x` and `y` are the point at the centre, as shares of the box that is fitted. */
  view = FIT;
  sheet;
  #fitted;
  #plane;
  #layers = new Map();
  #drawing = svg("svg", { preserveAspectRatio: "none", "aria-hidden": true });

  constructor(element, { boxes = false } = {}) {
    super();
    this.element = element;
    this.#plane = element.querySelector(".plane");
    element.classList.toggle("boxes", boxes);
    followGestures(this, boxes);
    new ResizeObserver(() => this.setView(this.view)).observe(element);
  }

  /** `sheet` is as in sheets.py. Until its image comes, a `paused` video or a thumbnail shows. */
  show(sheet, fitted = sheet.box, paused = undefined) {
    this.clear();
    this.sheet = sheet;
    const image = html("img", { src: sheet.image, alt: "" });
    const standIn = paused ?? html("img", { src: sheet.preview, alt: "" });
    image.onload = () => standIn.remove();
    image.onerror = () => image.isConnected && this.element.classList.add("broken");
    this.image = image;
    this.#drawing.setAttribute("viewBox", sheet.box.join(" "));
    this.#plane.append(standIn, image, this.#drawing);
    this.fitTo(fitted);
  }

  /** Choose the box of the frame that fills the viewport when it is not zoomed. */
  fitTo(box) {
    this.#fitted = box;
    this.setView(this.view);
  }

  clear() {
    this.sheet = undefined;
    this.element.classList.remove("broken");
    this.#layers.clear();
    this.#drawing.replaceChildren();
    this.#plane.replaceChildren();
  }

  /** Lay a video over the frame and its layers, until the next frame is shown. */
  play(video) {
    this.#plane.querySelector("video")?.remove();
    this.#plane.append(video);
  }

  /** Replace a named layer with SVG elements. */
  draw(name, ...shapes) {
    if (!this.#layers.has(name))
      this.#layers.set(name, this.#drawing.appendChild(svg("g", { class: name })));
    this.#layers.get(name).replaceChildren(...shapes);
  }

  /** Lay a canvas over a box of the frame, beneath the layers; with no canvas, take it away. */
  cover(canvas, box) {
    this.#plane.querySelector("canvas")?.remove();
    if (!canvas) return;
    const [x, y, width, height] = this.sheet.box;
    const shares = [(box[0] - x) / width, (box[1] - y) / height, box[2] / width, box[3] / height];
    place(
      canvas,
      shares.map((share) => `${100 * share}%`),
    );
    this.#drawing.before(canvas);
  }

  setView({ zoom, x, y }) {
    zoom = clamp(zoom, 1, MOST_ZOOM);
    const edge = 0.5 / zoom ** 2;
    this.view = { zoom, x: clamp(x, edge, 1 - edge), y: clamp(y, edge, 1 - edge) };
    this.element.classList.toggle("zoomed", zoom > 1);
    if (!this.sheet) return;
    const [left, top, width, height] = this.sheet.box;
    const [across, down] = this.#scale();
    place(
      this.#plane,
      [...this.toScreen(left, top), width * across, height * down].map((n) => `${n}px`),
    );
    this.dispatchEvent(new Event("view"));
  }

  fit() {
    this.setView(FIT);
  }

  /** Zoom about a point of the element, by default its centre. */
  zoomBy(factor, about = this.#centre()) {
    if (!this.sheet) return;
    const zoom = clamp(this.view.zoom * factor, 1, MOST_ZOOM);
    const drift = 1 - this.view.zoom / zoom;
    this.#move(...this.#centre().map((middle, axis) => (about[axis] - middle) * drift), zoom);
  }

  panBy(right, down) {
    if (this.sheet) this.#move(-right, -down, this.view.zoom);
  }

  toScreen(...point) {
    const [scale, centre, middle] = [this.#scale(), this.#centre(), this.#middle()];
    return point.map((value, axis) => centre[axis] + (value - middle[axis]) * scale[axis]);
  }

  toFrame(...point) {
    const [scale, centre, middle] = [this.#scale(), this.#centre(), this.#middle()];
    return point.map((value, axis) => middle[axis] + (value - centre[axis]) / scale[axis]);
  }

  /** The whole pixels of `within` that lie between two points of the element. */
  boxBetween(first, second, within = this.sheet.box) {
    const [a, b] = [first, second].map((point) =>
      this.toFrame(...point).map((n, axis) =>
        Math.round(clamp(n, within[axis], within[axis] + within[axis + 2])),
      ),
    );
    return [
      Math.min(a[0], b[0]),
      Math.min(a[1], b[1]),
      Math.abs(a[0] - b[0]),
      Math.abs(a[1] - b[1]),
    ];
  }

  /** The middle of the tissue that is in view: a box for those who do not drag. */
  middleBox() {
    const corner = [this.element.clientWidth, this.element.clientHeight];
    const [x, y, width, height] = this.boxBetween(
      [0, 0],
      corner,
      this.sheet.field ?? this.sheet.box,
    );
    return [x + width / 5, y + height / 5, 0.6 * width, 0.6 * height].map(Math.round);
  }

  #move(right, down, zoom) {
    const [across, tall] = this.#scale();
    const [, , width, height] = this.#fitted;
    this.setView({
      zoom,
      x: this.view.x + right / across / width,
      y: this.view.y + down / tall / height,
    });
  }

  #centre() {
    return [this.element.clientWidth / 2, this.element.clientHeight / 2];
  }

  #middle() {
    const [x, y, width, height] = this.#fitted;
    return [x + this.view.x * width, y + this.view.y * height];
  }

  /** Screen pixels for each of the frame's, across and down. */
  #scale() {
    const [, , width, height] = this.#fitted;
    const { aspect } = this.sheet;
    const fit = Math.min(
      this.element.clientWidth / (width * aspect),
      this.element.clientHeight / height,
    );
    return [fit * this.view.zoom * aspect, fit * this.view.zoom];
  }
}

function place(element, [left, top, width, height]) {
  Object.assign(element.style, { left, top, width, height });
}

/** Keeps viewports at one zoom and place for as long as `linked()` is true. */
export function linkViews(viewports, linked = () => true) {
  let leader;
  for (const viewport of viewports) {
    viewport.addEventListener("view", () => {
      if (leader || !linked()) return;
      leader = viewport;
      for (const other of viewports) if (other !== leader) other.setView(leader.view);
      leader = undefined;
    });
  }
}
