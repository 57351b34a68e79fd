// An exam's frames. Only those in view are in the page, so its length costs nothing.

import { html, say } from "./dom.js";
import { askJson } from "./requests.js";

const SPARE_TILES = 2;
const STATES = { pending: "Waiting", failed: "Failed", stored: "Stored only" };

export class Filmstrip {
  frames = [];
  #reels = [];
  #element;
  #track;
  #addresses;
  #current;
  #tiles = new Map();

  constructor(element, addresses) {
    this.#element = element;
    this.#track = element.firstElementChild;
    this.#addresses = addresses;
    element.onscroll = () => this.#render();
    new ResizeObserver(() => this.#render()).observe(element);
  }

  async load() {
    const { reels, marks } = await askJson(this.#addresses.strip);
    const lesions = new Map();
    for (const [id, number, lesion] of marks) {
      lesions.set(`${id}-${number}`, [...(lesions.get(`${id}-${number}`) ?? []), lesion]);
    }
    this.#reels = reels;
    this.frames = reels.flatMap((reel) =>
      reel.frames.map((number) => {
        const key = `${reel.instance_id}-${number}`;
        return {
          key,
          state: stateOf(reel, number),
          clip: reel.is_clip,
          conflict: reel.conflict,
          lesions: lesions.get(key) ?? [],
        };
      }),
    );
    const others = reels.filter((reel) => !reel.frames.length).length;
    say(this.#element.lastElementChild, others ? `${others} more stored, with no image` : "");
    this.#element.toggleAttribute(
      "data-pending",
      this.frames.some((frame) => frame.state === "pending"),
    );
    this.#track.style.setProperty("--count", this.frames.length);
    this.#render();
  }

  /** Of the current frame. One between a clip's key frames has a place half way between theirs. */
  get place() {
    const reel = this.#reels.find((each) => each.instance_id === parseInt(this.#current));
    if (!reel) return -1;
    const number = Number(this.#current.split("-")[1]);
    const first = this.frames.findIndex((frame) => parseInt(frame.key) === reel.instance_id);
    const before = reel.frames.filter((other) => other < number).length;
    return first + before - (reel.frames.includes(number) ? 0 : 0.5);
  }

  /** Mark a frame and bring it into view. Focus follows, if it was in the strip. */
  select(key) {
    this.#current = key;
    if (this.place < 0) return;
    const focused = this.#element.contains(document.activeElement);
    const { scrollTop, clientHeight } = this.#element;
    const top = this.place * this.#pitch();
    this.#element.scrollTop = Math.min(
      top,
      Math.max(scrollTop, top + 1.5 * this.#pitch() - clientHeight),
    );
    this.#render();
    if (focused) this.#track.querySelector("[aria-current=true]")?.focus({ preventScroll: true });
  }

  #pitch() {
    return this.#track.offsetHeight / this.frames.length;
  }

  #render() {
    if (!this.frames.length) return;
    const { scrollTop, clientHeight } = this.#element;
    const first = Math.max(Math.floor(scrollTop / this.#pitch()) - SPARE_TILES, 0);
    const last = Math.ceil((scrollTop + clientHeight) / this.#pitch()) + SPARE_TILES;
    const wanted = new Map(
      this.frames.slice(first, last).map((frame, at) => [frame.key, [frame, first + at]]),
    );
    for (const [key, tile] of this.#tiles) {
      if (wanted.has(key)) continue;
      this.#tiles.delete(key);
      tile.remove();
    }
    let before;
    for (const [key, [frame, place]] of wanted) {
      if (!this.#tiles.has(key)) {
        this.#tiles.set(key, this.#tile(key));
        this.#track.insertBefore(
          this.#tiles.get(key),
          before ? before.nextSibling : this.#track.firstChild,
        );
      }
      before = this.#tiles.get(key);
      label(before, frame, place, key === this.#current);
    }
  }

  #tile(key) {
    const href = this.#addresses.frames + key;
    const picture = html(
      "span",
      { className: "thumb" },
      html("img", { src: `${href}/thumbnail.jpg`, alt: "" }),
    );
    const tile = html(
      "a",
      { href, className: "tile" },
      picture,
      html("span", { className: "labels" }),
    );
    tile.dataset.frame = key;
    return tile;
  }
}

function stateOf(reel, number) {
  if (!reel.indexable) return "stored";
  if (!reel.waiting.includes(number)) return "indexed";
  return reel.failed ? "failed" : "pending";
}

function label(tile, { state, conflict, lesions, clip }, place, current) {
  const notes = [clip && "Video", STATES[state], conflict && "UID conflict"].filter(Boolean);
  const name = [
    `Frame ${place + 1}`,
    ...lesions.map((number) => `lesion ${number}`),
    ...notes,
  ].join(", ");
  tile.ariaCurrent = current;
  if (tile.ariaLabel === name) return;
  tile.ariaLabel = name;
  tile.style.setProperty("--place", place);
  tile.lastElementChild.replaceChildren(
    html("span", { className: "count" }, place + 1),
    ...notes.map((note) => html("span", { className: `note ${state}` }, note)),
    ...lesions.map((number) => html("span", { className: "number" }, number)),
  );
}
