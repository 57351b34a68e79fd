// Asking the server. Every failure is an Error whose message can be shown.

import { html, pause } from "./dom.js";

const TOKEN = document.querySelector('meta[name="csrf-token"]').content;

// Requests that a page makes by itself must not keep a forgotten session alive.
let touched = Date.now();
for (const type of ["keydown", "pointerdown", "pointermove", "wheel"]) {
  addEventListener(type, () => (touched = Date.now()), { capture: true, passive: true });
}
const unattended = () => Date.now() - touched > 60_000;

export const parse = (text) => new DOMParser().parseFromString(text, "text/html");

export async function ask(url, options = {}) {
  let answer;
  try {
    const headers = { "X-CSRFToken": TOKEN, ...(unattended() && { "X-Unattended": "1" }) };
    if (document.body.dataset.filing) headers["X-Filing"] = document.body.dataset.filing;
    answer = await fetch(url, { ...options, headers });
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new Error("The server cannot be reached.");
  }
  // Loading the page again takes the patient off a screen that was left alone.
  if (answer.redirected && unattended()) location.reload();
  if (answer.redirected) throw new Error("Your session has ended. Reload the page to log in.");
  if (answer.ok) return answer;
  // The exam is no longer this patient's, so nothing on the page can be trusted.
  if (answer.status === 412) {
    sessionStorage.refiled = true;
    document.getElementById("main").hidden = true;
    location.reload();
  }
  const problem = parse(await answer.text()).querySelector("[data-problem]");
  throw new Error(problem?.textContent ?? `The server answered ${answer.status}.`, {
    cause: answer.status,
  });
}

export const askJson = async (url, options) => (await ask(url, options)).json();

export const askText = async (url, options) => (await ask(url, options)).text();

/** Runs one task at a time: a new one aborts the last, so a late answer is never shown. */
export class Latest {
  #running;

  async run(task, onFailure) {
    this.stop();
    const { signal } = (this.#running = new AbortController());
    try {
      await task(signal);
    } catch (error) {
      if (!signal.aborted) onFailure(error);
    }
  }

  stop() {
    this.#running?.abort();
  }
}

/** A part of the page that the server renders. */
export class Fragment {
  #latest = new Latest();
  #loaded;

  constructor(element) {
    this.element = element;
  }

  /** Take away what belonged to the last frame or picture, at once. */
  clear() {
    this.show(document.getElementById("loading").content.cloneNode(true));
    this.element.ariaBusy = true;
  }

  show(content) {
    this.#latest.stop();
    this.#loaded = undefined;
    this.element.ariaBusy = false;
    this.element.replaceChildren(content);
  }

  /** `delay` lets someone step through frames without a request for each. */
  load(url, { delay = 0, onLoad, ...options } = {}) {
    const fill = async (signal) => {
      await pause(delay);
      const text = await askText(url, { ...options, signal });
      // The same answer again leaves focus and open lists as they are.
      if (text !== this.#loaded) this.element.innerHTML = this.#loaded = text;
      this.element.ariaBusy = false;
      onLoad?.();
    };
    const fail = (error) => {
      const onclick = () => {
        this.clear();
        this.load(url, { ...options, onLoad });
      };
      const retry = html("button", { type: "button", className: "link", onclick }, "Try again");
      const notice = html(
        "p",
        { className: "notice bad", role: "alert" },
        error.message,
        " ",
        retry,
      );
      this.show(notice);
    };
    return this.#latest.run(fill, fail);
  }
}
