// The dialog that sends results to the PACS, and follows them while it is open.

import { html, pause, say } from "./dom.js";
import { ask, askText, Latest } from "./requests.js";

const LOOK_AGAIN = 1000;

const dialog = html("dialog", { id: "pacs" });
const following = new Latest();
let url;

export async function openPacs(frameUrl) {
  url = `${frameUrl}/pacs`;
  dialog.innerHTML = await askText(url);
  dialog.showModal();
  follow();
}

const complain = (error) => say(dialog.querySelector("[role=alert]"), error?.message);

function follow() {
  return following.run(async (signal) => {
    const states = dialog.querySelector("[role=status]");
    let shown;
    do {
      if (shown) await pause(LOOK_AGAIN);
      const text = await askText(`${url}/states`, { signal });
      // A screen reader would read out the same state again.
      if (text !== shown) states.innerHTML = shown = text;
    } while (states.querySelector("[data-waiting]"));
  }, complain);
}

dialog.setAttribute("aria-labelledby", "pacs-title");
dialog.onclose = () => following.stop();
dialog.onsubmit = async (event) => {
  if (event.target.method === "dialog") return;
  event.preventDefault();
  complain();
  const body = new FormData(event.target);
  await ask(event.submitter.formAction, { method: "POST", body }).then(follow, complain);
};
document.body.append(dialog);
