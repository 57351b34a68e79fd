import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

const VIEWER = "server/haustra_server/viewer/static/js";

// These scripts are older than the lint. Add no name: every new script must pass.
const UNLINTED = [
  "compare.js",
  "depth.js",
  "dom.js",
  "exam.js",
  "exports.js",
  "filmstrip.js",
  "gestures.js",
  "lab.js",
  "lesions.js",
  "overlays.js",
  "pacs.js",
  "picture.js",
  "player.js",
  "plot.js",
  "pulse.js",
  "region.js",
  "requests.js",
  "shell.js",
  "surface.js",
  "tools.js",
  "viewport.js",
  "waiting.js",
  "worklist.js",
];

export default defineConfig([
  globalIgnores([".venv", ".tools", "site", ...UNLINTED.map((name) => `${VIEWER}/${name}`)]),
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
]);
