// Two frames side by side.

import { drawDepth } from "./depth.js";
import { svg } from "./dom.js";
import { refreshParts } from "./live.js";
import { dot, polygon } from "./overlays.js";
import { plot } from "./plot.js";
import { onChange } from "./pulse.js";
import { drawRegion, regionInAddress } from "./region.js";
import { Tools } from "./tools.js";
import { linkViews, Viewport } from "./viewport.js";

/** More would hide the tissue. */
const MOST_POINTS = 60;
const MOST_TIES = 12;
const SWITCHES = ["link", "points", "outline", "depth", "lines"];

const root = document.getElementById("compare");
const back = document.getElementById("back");
const ties = root.querySelector(".ties");
const sheets = JSON.parse(root.dataset.sheets);
const alignment = JSON.parse(root.dataset.alignment);
const viewports = [...root.querySelectorAll(".viewport")].map((element) => new Viewport(element));
const matches = thinned(
  [...(alignment?.points ?? [])].sort((p, q) => p[1] - q[1]),
  MOST_POINTS,
);
let active = viewports[0];

const tools = new Tools(
  root,
  () => active,
  {
    back: () => back.click(),
    ...Object.fromEntries(SWITCHES.map((name) => [name, () => toggle(name)])),
  },
  { Escape: "back", k: "link", p: "points", o: "outline" },
);

function toggle(name) {
  tools.toggle(name);
  active.setView(active.view);
  draw();
}

function thinned(items, most) {
  const step = Math.ceil(items.length / most);
  return items.filter((_, at) => at % step === 0);
}

const pointOf = (match, side) => match.slice(2 * side, 2 * side + 2);
const colourOf = (match) => `hsl(${70 + (220 * matches.indexOf(match)) / matches.length} 95% 62%)`;

function draw() {
  viewports.forEach((viewport, side) => {
    const outline = tools.isOn("outline") && alignment.outlines[side];
    const points = tools.isOn("points") ? matches : [];
    viewport.draw("outline", ...(outline ? [polygon(outline)] : []));
    viewport.draw(
      "points",
      ...points.map((match) => dot(pointOf(match, side), { stroke: colourOf(match) })),
    );
    drawDepth(viewport, (name) => tools.isOn(name)).catch(() =>
      viewport.element.classList.add("broken"),
    );
  });
  root.querySelector(".scale").hidden = !tools.isOn("depth");
  drawTies();
}

/** Lines across the gap, for some of the points that are in view on both sides. */
function drawTies() {
  const onPair = (match) =>
    viewports.map((viewport, side) => {
      const [x, y] = viewport.toScreen(...pointOf(match, side));
      const { offsetLeft, offsetTop, clientWidth, clientHeight } = viewport.element;
      return (
        x > 0 && y > 0 && x < clientWidth && y < clientHeight && [x + offsetLeft, y + offsetTop]
      );
    });
  const inView = tools.isOn("points")
    ? matches.filter((match) => onPair(match).every(Boolean))
    : [];
  ties.replaceChildren(
    ...thinned(inView, MOST_TIES).map((match) =>
      svg("polyline", { points: onPair(match).join(" "), stroke: colourOf(match) }),
    ),
  );
}

viewports.forEach((viewport, side) =>
  viewport.show(sheets[side], sheets[side].field ?? sheets[side].box),
);
for (const viewport of viewports) {
  viewport.element.onfocus = () => (active = viewport);
  viewport.addEventListener("view", drawTies);
}
linkViews(viewports, () => tools.isOn("link"));

root.querySelectorAll(".plots svg").forEach((chart, line) => {
  const curves = sheets.map((sheet, side) => [sheet.lines?.[line], `line-${line} side-${side}`]);
  plot(
    chart,
    curves.filter(([depths]) => depths),
  );
});

drawRegion(viewports[0], regionInAddress());

// The exam's address holds the search that led here.
const from = document.referrer && new URL(document.referrer);
if (from && from.origin === location.origin && from.pathname.includes("/frames/")) back.href = from;

for (const name of ["points", "outline"]) tools.enable([name], tools.isOn(name));
draw();
onChange(refreshParts);
