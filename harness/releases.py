"""The small archive and backup that each release left, which every later one must open."""

from harness import ROOT

FOLDER = ROOT / "tests" / "releases"
BUNDLES = sorted(FOLDER.glob("*.tar.xz"))
