// The reading screen. The address holds the frame, the box and the search, so Back returns to them.

import { drawDepth } from "./depth.js";
import { html, say } from "./dom.js";
import { Filmstrip } from "./filmstrip.js";
import { Lesions } from "./lesions.js";
import { refreshParts } from "./live.js";
import { placesOnLines } from "./overlays.js";
import { openPacs } from "./pacs.js";
import { Player } from "./player.js";
import { plot } from "./plot.js";
import { onChange, stamp } from "./pulse.js";
import { drawRegion, regionInAddress } from "./region.js";
import { askJson, Fragment, Latest } from "./requests.js";
import { Surface } from "./surface.js";
import { Tools } from "./tools.js";
import { Viewport } from "./viewport.js";

const STEPPING_DELAY = 140;
const VIEWS = ["depth", "lines", "surface"];
const KEYS = {
  ArrowLeft: "previous",
  ArrowUp: "previous",
  ArrowRight: "next",
  ArrowDown: "next",
  Home: "first",
  End: "last",
  Escape: "whole",
  r: "region",
  s: "surface",
  n: "lesion",
  p: "pacs",
  c: "compare",
  " ": "play",
  ",": "earlier",
  ".": "later",
};

const root = document.getElementById("reading");
const options = document.getElementById("options");
const stale = document.getElementById("stale");
const chart = root.querySelector(".plot svg");
const viewport = new Viewport(root.querySelector(".viewport"), { boxes: true });
const surface = new Surface(root.querySelector(".surface canvas"));
const results = new Fragment(document.getElementById("results"));
const strip = new Filmstrip(root.querySelector(".filmstrip"), {
  frames: root.dataset.frames,
  strip: `${root.dataset.exam}/strip`,
});
const lesions = new Lesions({ viewport, region: () => region, onSaved });
const player = new Player(root.querySelector(".player"), {
  viewport,
  frames: root.dataset.frames,
  goTo,
  onPlay,
  onFailure: (error) => goTo(frame).then(() => remark([error.message])),
});
const sheets = new Latest();
const tools = new Tools(
  root,
  () => viewport,
  {
    previous: () => stepTo(Math.ceil(strip.place) - 1),
    next: () => stepTo(Math.floor(strip.place) + 1),
    first: () => stepTo(0),
    last: () => stepTo(strip.frames.length - 1),
    region: () => setRegion(region ? undefined : viewport.sheet && viewport.middleBox()),
    whole: () => region && setRegion(undefined),
    lesion: () => {
      player.pause();
      lesions.add();
    },
    play: () => player.toggle(),
    earlier: () => player.stepBy(-1),
    later: () => player.stepBy(1),
    pacs: () => openPacs(frameUrl()).catch((error) => remark([error.message])),
    compare: () =>
      [...results.element.querySelectorAll(".row-link")].find((link) => link.offsetParent)?.click(),
    ...Object.fromEntries(VIEWS.map((name) => [name, () => toggleView(name)])),
  },
  KEYS,
);

let frame = root.dataset.frame;
let region;
/** Whether a video has covered the frame since it was shown. */
let played = false;
/** The archive's stamp when the results were asked for. */
let searchedAt;

const frameUrl = () => root.dataset.frames + frame;
const wholeExam = () => options.subject.value === "exam";

function stepTo(place) {
  if (strip.frames[place]) goTo(strip.frames[place].key);
}

/** What belongs to the frame at which the video starts must not seem to belong to later ones. */
function onPlay() {
  played = true;
  sheets.stop();
  region = undefined;
  remark([]);
  plot(chart, []);
  tools.enable(["region", ...VIEWS], false);
  drawViews();
  lesions.leaveFrame();
  if (wholeExam()) return;
  stale.hidden = true;
  results.show(html("p", { className: "notice" }, "Pause to search with a frame."));
}

async function goTo(key, paused) {
  if (key === frame && !played) return;
  player.stop();
  [frame, region, played] = [key, undefined, false];
  markPlace();
  if (wholeExam()) remember();
  else search(STEPPING_DELAY);
  lesions.show(frameUrl(), STEPPING_DELAY);
  await loadSheet(paused);
}

function loadSheet(paused) {
  return sheets.run(
    async (signal) => showSheet(await askJson(`${frameUrl()}/sheet`, { signal }), paused),
    (error) => {
      viewport.clear();
      player.show(frame);
      plot(chart, []);
      drawViews();
      remark([error.message]);
    },
  );
}

function showSheet(sheet, paused) {
  viewport.show(sheet, sheet.box, paused);
  player.show(frame, sheet.playback);
  remark(sheet.remarks);
  plot(
    chart,
    (sheet.lines ?? []).map((depths, line) => [depths, `line-${line}`]),
  );
  tools.enable(["region", ...VIEWS], Boolean(sheet.field));
  lesions.drawBoxes();
  drawRegion(viewport, region, tools);
  drawViews();
}

function remark(remarks) {
  document
    .getElementById("remarks")
    .replaceChildren(...remarks.map((text) => html("li", {}, text)));
}

function markPlace() {
  strip.select(frame);
  count();
}

function count() {
  const place = Number.isInteger(strip.place) ? strip.place + 1 : "–";
  say(document.getElementById("position"), `${place} / ${strip.frames.length}`);
}

function toggleView(name) {
  tools.toggle(name);
  sessionStorage[name] = tools.isOn(name);
  drawViews();
}

function drawViews() {
  const { sheet } = viewport;
  const on = (name) => Boolean(sheet?.field) && !played && tools.isOn(name);
  root.querySelector(".scale").hidden = !on("depth");
  root.querySelector(".surface").hidden = !on("surface");
  // Half the stage has no room for a tower's panel.
  if (sheet) viewport.fitTo(on("surface") ? sheet.field : sheet.box);
  Promise.all([drawDepth(viewport, on), surface.show(on("surface") ? viewport : {})]).catch(() => {
    if (viewport.sheet === sheet) remark(["The depth map could not be loaded"]);
  });
}

function setRegion(box) {
  region = box;
  if (box) options.subject.value = "frame";
  drawRegion(viewport, region, tools);
  search();
}

/** Put the frame and the search in the address, and return the search. */
function remember() {
  const all = [...new FormData(options), ["region", wholeExam() ? "" : (region?.join() ?? "")]];
  const usual = ["", "frame", "combined", "earlier"];
  const query = new URLSearchParams(all.filter(([, value]) => !usual.includes(value))).toString();
  history.replaceState(null, "", frameUrl() + (query && `?${query}`));
  return query;
}

function search(delay = 0) {
  if (played) return player.pause();
  results.clear();
  loadResults(delay);
}

function loadResults(delay) {
  searchedAt = stamp;
  stale.hidden = true;
  results.load(`${wholeExam() ? root.dataset.exam : frameUrl()}/results?${remember()}`, { delay });
}

function recall() {
  const asked = new URLSearchParams(location.search);
  for (const [name, value] of asked) {
    const field = options.elements.namedItem(name);
    if (field) field.value = value;
  }
  options.querySelector("details").open = ["segment", "paris", "histology"].some((name) =>
    asked.get(name),
  );
  region = regionInAddress();
  for (const name of VIEWS) tools.set(name, sessionStorage[name] === "true");
}

function onSaved() {
  lesions.show(frameUrl());
  strip.load().then(count).catch((error) => remark([error.message]));
  if (region) setRegion(undefined);
}

/** A change to this patient's exams is searched at once. Of any other, the page only tells. */
async function followArchive() {
  const version = () => document.getElementById("version").textContent;
  const before = version();
  await refreshParts(root.dataset.exam);
  const changed = version() !== before;
  if (changed && !played) lesions.show(frameUrl());
  if (wholeExam() || !played) {
    if (changed) loadResults();
    stale.hidden = searchedAt === stamp;
  }
  await strip.load();
  count();
  // The frame on show has been deleted or rejected.
  if (!strip.frames.some(({ key }) => parseInt(key) === parseInt(frame)))
    return location.replace(root.dataset.exam);
  // A frame between key frames has no tile, and stays as it is.
  const state = strip.frames[strip.place]?.state ?? viewport.sheet?.state;
  if (!played && state !== viewport.sheet?.state) await loadSheet();
}

root.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-frame]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  goTo(link.dataset.frame);
});
stale.querySelector("button").onclick = () => search();
options.onchange = ({ target }) => {
  // A copy, or a close-up's overview, is most often in the same exam.
  if (target.name === "mode")
    options.when.value = ["zoom", "duplicate"].includes(target.value) ? "any" : "earlier";
  // After a click, the arrow keys should still step through frames.
  if (!target.matches(":focus-visible")) target.blur();
  if (wholeExam()) region = undefined;
  drawRegion(viewport, region, tools);
  search();
};
viewport.addEventListener("box", (event) => viewport.sheet.field && !played && setRegion(event.detail));
chart.onpointermove = (event) => {
  const { left, width } = chart.getBoundingClientRect();
  const field = viewport.sheet?.field;
  if (field) viewport.draw("places", ...placesOnLines(field, (event.clientX - left) / width));
};
chart.onpointerleave = () => viewport.draw("places");

recall();
showSheet(JSON.parse(root.dataset.sheet));
search();
lesions.show(frameUrl());
strip.load().then(markPlace, (error) => remark([error.message]));
onChange(followArchive);
document
  .querySelector(".timeline [aria-current]")
  ?.scrollIntoView({ block: "nearest", inline: "nearest" });
