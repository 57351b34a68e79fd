// Dropping or restoring a frame saves at once, and keeps the reviewer's place on the page.

import { say } from "./dom.js";
import { askText, parse } from "./requests.js";

async function choose(event) {
  event.preventDefault();
  const form = event.target;
  const frame = form.closest("li");
  const notice = frame.querySelector(".notice");
  try {
    const answer = parse(await askText(form.action, { method: "POST", body: new FormData(form) }));
    for (const fresh of answer.querySelectorAll("body > [id]")) {
      document.getElementById(fresh.id).replaceWith(fresh);
    }
    frame.querySelector("button").focus();
    say(notice);
  } catch (error) {
    say(notice, `${error.message} Your choice was not saved.`);
  }
}

document.querySelector(".proofs")?.addEventListener("submit", choose);
