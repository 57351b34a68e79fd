// An exam with no image yet opens when its first one comes.

import { refreshParts } from "./live.js";
import { onChange } from "./pulse.js";

onChange(async () => {
  if ((await refreshParts()).getElementById("reading")) location.reload();
});
