// Keeps a page live: asks one cheap question every few seconds, while the page can be seen.

import { pause, say } from "./dom.js";
import { askJson } from "./requests.js";

const MILLISECONDS = 1500;
const listeners = [];

/** The archive's stamp at the last pulse. */
export let stamp = document.body.dataset.stamp;

/** Call `listener` when frames or records change. If it throws, it is called again. */
export function onChange(listener) {
  listeners.push(listener);
}

export async function beat() {
  let seen = document.body.dataset.stamp;
  for (; ; await pause(MILLISECONDS)) {
    if (document.hidden) continue;
    let trouble;
    try {
      const pulse = await askJson(document.body.dataset.pulse);
      stamp = pulse.stamp;
      // A failure leaves no stamp, so a page with waiting frames looks each time.
      if (pulse.stamp !== seen || document.querySelector("[data-pending]")) {
        await Promise.all(listeners.map((listener) => listener()));
      }
      ({ stamp: seen, trouble } = pulse);
      document.body.classList.remove("offline");
    } catch (error) {
      trouble = `${error.message} This page is not up to date.`;
      seen = undefined;
      document.body.classList.add("offline");
    }
    say(document.getElementById("trouble"), trouble);
  }
}
