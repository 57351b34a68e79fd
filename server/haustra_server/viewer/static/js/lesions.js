// The exam's lesions under the frame, their boxes on it, and the form.

import { say } from "./dom.js";
import { rectangle } from "./overlays.js";
import { ask, askText, Fragment } from "./requests.js";

export class Lesions {
  #list = new Fragment(document.getElementById("lesions"));
  #dialog = document.getElementById("lesion");
  #screen;
  #url;
  #opened;

  /** `screen` has the `viewport`, the `region()` that is boxed, and `onSaved()`. */
  constructor(screen) {
    this.#screen = screen;
    for (const root of [this.#list.element, this.#dialog])
      root.onsubmit = (event) => this.#send(event, root);
    this.#list.element.onclick = (event) => {
      const url = event.target.closest("[data-edit]")?.dataset.edit;
      if (url) this.#open(url);
    };
  }

  show(frameUrl, delay = 0) {
    this.#url = `${frameUrl}/lesions`;
    this.#list.element.ariaBusy = true;
    return this.#list.load(this.#url, { delay, onLoad: () => this.drawBoxes() });
  }

  /** Until the next `show`, no lesion is of the frame, and none can be marked on it. */
  leaveFrame() {
    this.#list.element.ariaBusy = true;
  }

  drawBoxes() {
    const boxed = this.#list.element.querySelectorAll("[aria-busy=false] [data-region]");
    this.#screen.viewport.draw(
      "marked",
      ...[...boxed].map((row) => rectangle(JSON.parse(row.dataset.region))),
    );
  }

  add() {
    return this.#open(`${this.#url}/new`);
  }

  async #open(url) {
    try {
      await this.#load(url);
      this.#dialog.showModal();
    } catch (error) {
      say(this.#list.element.querySelector("[role=alert]"), error.message);
    }
  }

  async #load(url) {
    this.#dialog.innerHTML = await askText(`${url}?region=${this.#screen.region() ?? ""}`);
    this.#opened = { url, values: new FormData(this.#dialog.querySelector("form")) };
  }

  /** Show the lesion as it now is. What was typed stays, unless that field has changed too. */
  async #reload() {
    const typed = new FormData(this.#dialog.querySelector("form"));
    const before = this.#opened.values;
    await this.#load(this.#opened.url);
    const fields = this.#dialog.querySelector("form").elements;
    for (const [name, value] of typed) {
      if (before.has(name) && before.get(name) === this.#opened.values.get(name))
        fields[name].value = value;
    }
    this.#dialog.querySelector("button.primary").focus();
  }

  async #send(event, root) {
    const form = event.target;
    if (form.method === "dialog") return;
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = true;
    const body = new FormData(form);
    body.set("region", this.#screen.region() ?? "");
    try {
      await ask(form.action, { method: "POST", body });
      this.#dialog.close();
      this.#screen.onSaved();
    } catch (error) {
      // If that fails too, the old form stays, and is refused again.
      if (error.cause === 409 && root === this.#dialog) await this.#reload().catch(() => {});
      say(root.querySelector("[role=alert]"), error.message);
      form.ariaBusy = null;
    }
  }
}
