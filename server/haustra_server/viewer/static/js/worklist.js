// The worklist follows what is typed, and what arrives.

import { pause, say } from "./dom.js";
import { onChange } from "./pulse.js";
import { askJson, askText, Latest, parse } from "./requests.js";

const list = document.getElementById("exams");
const search = document.querySelector("[role=search]");
const failure = document.getElementById("failure");
const review = document.getElementById("to-review");
const latest = new Latest();

/** Leaves alone what has not changed, so that focus stays and thumbnails do not flicker. */
function mend(shown, fresh) {
  const kept = [...shown.children];
  const wanted = [...fresh.children].map((child) => {
    const same = kept.find((old) => old.tagName === child.tagName && old.id === child.id);
    if (same?.matches("table, tbody")) mend(same, child);
    else if (!same?.isEqualNode(child)) return child;
    return same;
  });
  for (const old of kept) if (!wanted.includes(old)) old.remove();
  wanted.forEach((child, place) => {
    if (shown.children[place] !== child) shown.insertBefore(child, shown.children[place] ?? null);
  });
}

function refresh(delay = 0) {
  const load = async (signal) => {
    await pause(delay);
    mend(list, parse(await askText(location.href, { signal })).getElementById("exams"));
    list.ariaBusy = false;
    say(failure);
  };
  return latest.run(load, (error) => say(failure, error.message));
}

function follow(delay) {
  const query = search.q.value.trim() ? `?${new URLSearchParams({ q: search.q.value })}` : "";
  history.replaceState(null, "", search.action + query);
  list.ariaBusy = true;
  return refresh(delay);
}

function step(event) {
  const stops = [search.q, ...list.querySelectorAll(".row-link")];
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const next = by && stops[Math.max(stops.indexOf(event.target), 0) + by];
  if (!next || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  next.focus();
}

search.oninput = () => follow(200);
search.onsubmit = (event) => {
  event.preventDefault();
  follow(0);
};
document.addEventListener("keydown", step);
onChange(refresh);

askJson(review.dataset.count).then(
  ({ count }) => say(review, count ? `${count} to review` : ""),
  (error) => say(failure, error.message),
);
