// The preview follows the form, so what is approved is what was last seen.

import { Fragment } from "./requests.js";

const form = document.getElementById("lab");
const plan = new Fragment(document.getElementById("plan"));

function send(token) {
  if (!form.file.files.length) return plan.element.replaceChildren();
  const body = new FormData(form);
  if (token) body.set("token", token);
  plan.clear();
  plan.load(form.action, {
    method: "POST",
    body,
    onLoad: () => token && plan.element.querySelector("h2").focus(),
  });
}

form.onchange = form.onsubmit = (event) => {
  event.preventDefault();
  send();
};
plan.element.onclick = ({ target }) => target.dataset.token && send(target.dataset.token);
