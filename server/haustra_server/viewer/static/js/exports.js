// The count follows the form, and the list follows the exports that are under way.

import { pause, say } from "./dom.js";
import { askText, Latest, parse } from "./requests.js";

const form = document.getElementById("order");
const count = document.getElementById("count");
const counting = new Latest();

function recount(delay) {
  count.ariaBusy = true;
  const fill = async (signal) => {
    await pause(delay);
    const body = new FormData(form);
    count.innerHTML = await askText(form.dataset.count, { method: "POST", body, signal });
    count.classList.remove("notice", "bad");
    count.ariaBusy = false;
  };
  counting.run(fill, (error) => {
    say(count, error.message);
    count.classList.add("notice", "bad");
    count.ariaBusy = false;
  });
}

/** A row's buttons stay as they are, with their focus and dialog, until its export has ended. */
async function follow() {
  const fresh = parse(await askText(location.pathname + location.search));
  for (const row of document.querySelectorAll("[data-under-way]")) {
    const now = fresh.getElementById(row.id);
    if (now?.hasAttribute("data-under-way")) {
      row.querySelector(".standing").replaceWith(now.querySelector(".standing"));
    } else if (now) row.replaceWith(now);
  }
}

form.oninput = () => recount(300);
recount(0);

const trouble = document.getElementById("trouble");
while (document.querySelector("[data-under-way]")) {
  await pause(1000);
  if (document.hidden) continue;
  await follow().then(
    () => say(trouble),
    (error) => say(trouble, `${error.message} This page is not up to date.`),
  );
}
