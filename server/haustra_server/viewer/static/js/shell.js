// What every page has: the pulse, questions before a grave step, and search by picture.

import { beat } from "./pulse.js";

const question = document.getElementById("ask");
const chooser = document.getElementById("picture-file");
const dropZone = document.querySelector(".drop");
const agreed = new WeakSet();

function askFirst(event) {
  const form = event.target;
  if (!form.dataset.ask || agreed.delete(form)) return;
  event.preventDefault();
  event.stopPropagation();
  question.querySelector("h2").textContent = form.dataset.ask;
  question.querySelector("p").textContent = form.dataset.explain;
  question.querySelector(".primary").textContent = form.dataset.agree;
  question.returnValue = "";
  question.onclose = () => {
    if (!question.returnValue) return;
    agreed.add(form);
    form.requestSubmit();
  };
  question.showModal();
}

async function searchWith(file) {
  if (file) (await import("./picture.js")).searchWith(file);
}

/** A file field takes its own drops. */
const forUs = (event) => event.dataTransfer.types.includes("Files") && event.target.type !== "file";

document.addEventListener("submit", askFirst, true);

document.querySelector("[data-choose-picture]").onclick = () => chooser.click();
chooser.onchange = () => {
  searchWith(chooser.files[0]);
  chooser.value = "";
};
document.ondragover = (event) => {
  dropZone.hidden = !forUs(event);
  if (forUs(event)) event.preventDefault();
};
document.ondragleave = (event) => (dropZone.hidden ||= !event.relatedTarget);
document.ondrop = (event) => {
  dropZone.hidden = true;
  if (!forUs(event)) return;
  event.preventDefault();
  searchWith(event.dataTransfer.files[0]);
};
document.ondragstart = (event) => event.target.matches?.("img") && event.preventDefault();

document.addEventListener(
  "error",
  (event) => event.target.closest?.(".thumb")?.classList.add("broken"),
  true,
);
document.addEventListener(
  "load",
  (event) => event.target.closest?.(".thumb")?.classList.add("loaded"),
  true,
);

document.getElementById("refiled").hidden = !sessionStorage.refiled;
delete sessionStorage.refiled;

beat();
