// Plays a clip over its frame, from segments that are fetched a little ahead.

import { clamp, html, pause, say } from "./dom.js";
import { ask, Latest } from "./requests.js";

const TYPE = 'video/mp4; codecs="avc1.42C028"';
const SECONDS_AHEAD = 3;
const SECONDS_BEHIND = 3;

const once = (target, type) => new Promise((done) => target.addEventListener(type, done, { once: true }));

export class Player {
  #bar;
  #slider;
  #screen;
  #stream = new Latest();
  #video;
  /** As in playback.py, with the instance's `id` and the `number` of the frame that shows. */
  #clip;

  /** `screen` has the `viewport`, the address of `frames`, `goTo`, `onPlay` and `onFailure`. */
  constructor(bar, screen) {
    this.#bar = bar;
    this.#screen = screen;
    this.#slider = bar.querySelector("input");
    this.#slider.oninput = () => {
      this.stop();
      this.#mark(this.#slider.valueAsNumber);
    };
    this.#slider.onchange = () => this.#goTo(this.#slider.valueAsNumber);
    this.#slider.onkeydown = ({ key }) => void (key === " " && this.toggle());
    document.addEventListener("visibilitychange", () => this.pause());
  }

  /** Follow the frame that the screen shows. `playback` is absent unless it is a clip's. */
  show(key, playback) {
    this.stop();
    const [id, number] = key.split("-").map(Number);
    this.#clip = playback && { ...playback, id, number };
    this.#bar.hidden = !playback;
    if (!playback) return;
    this.#slider.max = playback.frames;
    this.#mark(number);
  }

  toggle() {
    if (this.#video) this.pause();
    else if (this.#clip) this.#play();
  }

  pause() {
    if (this.#video) this.#goTo(this.#playing());
  }

  stepBy(frames) {
    if (this.#clip) this.#goTo(this.#playing() + frames);
  }

  /** The last picture stays until the screen shows the exact frame. */
  stop() {
    this.#stream.stop();
    this.#video?.pause();
    this.#video = undefined;
    this.#label("Play");
  }

  #goTo(number) {
    const paused = this.#video;
    this.stop();
    this.#clip.number = clamp(number, 1, this.#clip.frames);
    this.#mark(this.#clip.number);
    this.#screen.goTo(`${this.#clip.id}-${this.#clip.number}`, paused);
  }

  #playing() {
    const { number, rate, step, frames } = this.#clip;
    const steps = Math.floor(((this.#video?.currentTime ?? 0) * rate) / step);
    return Math.min(number + step * steps, frames);
  }

  #play() {
    if (this.#clip.number === this.#clip.frames) this.#clip.number = 1;
    const source = new MediaSource();
    const video = html("video", { src: URL.createObjectURL(source), muted: true, playsInline: true });
    video.ontimeupdate = () => video === this.#video && this.#mark(this.#playing());
    video.onended = () => video === this.#video && this.#goTo(this.#clip.frames);
    const fail = (error) => {
      if (video !== this.#video) return;
      this.stop();
      video.remove();
      this.#screen.onFailure(error);
    };
    video.onerror = () => fail(new Error("This browser cannot play the video."));
    this.#video = video;
    this.#label("Pause");
    this.#screen.onPlay();
    this.#screen.viewport.play(video);
    this.#stream.run((signal) => this.#feed(video, source, signal), fail);
    // Pausing before the first segment has come rejects this.
    video.play().catch(() => {});
  }

  async #feed(video, source, signal) {
    const { id, number, rate, length, frames } = this.#clip;
    await once(source, "sourceopen");
    URL.revokeObjectURL(video.src);
    const buffer = source.addSourceBuffer(TYPE);
    for (let first = number; first <= frames; first += length) {
      const time = (first - number) / rate;
      while (!signal.aborted && time > video.currentTime + SECONDS_AHEAD) await pause(100);
      const answer = await ask(`${this.#screen.frames}${id}-${first}/segment.mp4`, { signal });
      buffer.timestampOffset = time;
      buffer.appendBuffer(await answer.arrayBuffer());
      await once(buffer, "updateend");
      // Removal reaches to the next segment's start, so what is playing must be beyond that.
      const behind = video.currentTime - SECONDS_BEHIND - length / rate;
      if (behind <= 0) continue;
      buffer.remove(0, behind);
      await once(buffer, "updateend");
    }
    source.endOfStream();
  }

  #mark(number) {
    const { rate, frames } = this.#clip;
    const text = `${clock((number - 1) / rate)} / ${clock(frames / rate)} · frame ${number}`;
    this.#slider.value = number;
    this.#slider.ariaValueText = text;
    say(this.#bar.querySelector(".time"), text);
  }

  #label(name) {
    const button = this.#bar.querySelector("[data-action=play]");
    const icon = button.querySelector("use").href;
    icon.baseVal = icon.baseVal.replace(/#.*/, `#${name.toLowerCase()}`);
    button.lastElementChild.textContent = name;
    button.title = `${name} (Space)`;
  }
}

function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}
