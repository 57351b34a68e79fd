// An exam with no image yet opens when its first one comes.

import { onChange } from "./pulse.js";
import { askText, parse } from "./requests.js";

onChange(async () => {
  if (parse(await askText(location.href)).getElementById("reading")) location.reload();
});
