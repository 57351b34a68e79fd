// Searching with a picture from the user's disk, which is shown beside the chosen result.

import { html } from "./dom.js";
import { polygon } from "./overlays.js";
import { drawRegion } from "./region.js";
import { askJson, Fragment, Latest } from "./requests.js";
import { Tools } from "./tools.js";
import { linkViews, Viewport } from "./viewport.js";

const dialog = document.getElementById("picture");
const options = dialog.querySelector(".options");
const results = new Fragment(dialog.querySelector(".results"));
const [left, right] = [...dialog.querySelectorAll(".viewport")].map(
  (element, side) => new Viewport(element, { boxes: side === 0 }),
);
const chosen = new Latest();
const toggleRegion = () => search(region || !left.sheet ? undefined : left.middleBox());
const tools = new Tools(
  dialog,
  () => left,
  { region: toggleRegion, keys: undefined },
  { r: "region" },
);

let picture;
let region;

export function searchWith(file) {
  picture = file;
  URL.revokeObjectURL(left.sheet?.image ?? "");
  left.clear();
  left.fit();
  // If the browser cannot show it, the server's answer says what is wrong.
  const image = html("img", { src: URL.createObjectURL(file) });
  image.onload = () => {
    const box = [0, 0, image.naturalWidth, image.naturalHeight];
    if (picture === file) left.show({ image: image.src, preview: image.src, aspect: 1, box });
  };
  if (!dialog.open) dialog.showModal();
  search(undefined);
}

function search(box) {
  region = box;
  drawRegion(left, box, tools);
  chosen.stop();
  right.clear();
  const body = new FormData(options);
  body.set("image", picture);
  body.set("region", box ?? "");
  results.clear();
  const onLoad = () => results.element.querySelector(".group > ol [data-sheet]")?.click();
  results.load(dialog.dataset.search, { method: "POST", body, onLoad });
}

function choose(button) {
  for (const other of results.element.querySelectorAll("[data-sheet]"))
    other.ariaCurrent = other === button;
  right.clear();
  const show = async (signal) => {
    const sheet = await askJson(button.dataset.sheet, { signal });
    const outline = JSON.parse(button.dataset.outline);
    right.show(sheet, sheet.field);
    right.draw("outline", ...(outline ? [polygon(outline)] : []));
  };
  chosen.run(show, () => right.element.classList.add("broken"));
}

linkViews([left, right]);
left.addEventListener("box", (event) => search(event.detail));
options.onchange = () => search(region);
results.element.onclick = ({ target }) =>
  target.closest("[data-sheet]") && choose(target.closest("[data-sheet]"));
