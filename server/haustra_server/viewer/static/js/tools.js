// A screen's actions, reached alike by its buttons and by keys.

const KEYS = { "+": "in", "=": "in", "-": "out", 0: "fit", d: "depth", l: "lines", "?": "keys" };
const PANS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

export class Tools {
  #root;
  #actions;

  /** `viewport()` gives the one to zoom and pan. `keys` maps `event.key` to an action's name. */
  constructor(root, viewport, actions, keys) {
    this.#root = root;
    this.#actions = {
      in: () => viewport().zoomBy(1.4),
      out: () => viewport().zoomBy(1 / 1.4),
      fit: () => viewport().fit(),
      keys: showKeys,
      ...actions,
    };
    root.addEventListener("click", (event) =>
      this.#run(event.target.closest("[data-action]")?.dataset.action),
    );
    document.addEventListener("keydown", (event) => {
      if (!this.#mayTake(event)) return;
      const pan = event.shiftKey && PANS[event.key];
      if (pan) viewport().panBy(...pan);
      const name = { ...KEYS, ...keys }[
        event.key.length === 1 ? event.key.toLowerCase() : event.key
      ];
      if (pan || this.#run(name)) event.preventDefault();
    });
  }

  isOn(name) {
    return this.#button(name).ariaPressed === "true";
  }

  set(name, on) {
    this.#button(name).ariaPressed = on;
  }

  toggle(name) {
    this.set(name, !this.isOn(name));
  }

  enable(names, enabled) {
    for (const name of names) this.#button(name).disabled = !enabled;
  }

  #button(name) {
    return this.#root.querySelector(`.toolbar [data-action="${name}"]`);
  }

  #run(name) {
    const action = this.#button(name)?.disabled ? undefined : this.#actions[name];
    action?.();
    return Boolean(action);
  }

  #mayTake(event) {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return false;
    if (event.target.matches("input, select, textarea")) return false;
    if (event.key === " " && event.target.matches("button, summary")) return false;
    if (event.key.length === 1 && localStorage.letters === "off") return false;
    return (
      [...document.querySelectorAll("dialog[open]")].every((dialog) => dialog === this.#root) &&
      this.#root.open !== false
    );
  }
}

/** Letters as keys get in the way of dictation, so they can be turned off (WCAG 2.1.4). */
function showKeys() {
  const dialog = document.getElementById("keys");
  const letters = dialog.querySelector("[name=letters]");
  letters.checked = localStorage.letters !== "off";
  letters.onchange = () => (localStorage.letters = letters.checked ? "on" : "off");
  dialog.showModal();
}
