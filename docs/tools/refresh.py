"""Run the manual's pages, and rewrite the outputs and figures that they show.

usage: python -m docs.tools.refresh [PAGE.md ...]
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import matplotlib
from matplotlib import pyplot
from PIL import Image

from docs.tools import pages

COLOURS = 64  # which makes a figure about a quarter of the size


def refresh(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block, printed in reversed(list(pages.run(page, {"__name__": "docs"}))):
            if block.shown is not None:
                start, end = block.span
                text = text[:start] + pages.as_shown(printed, block.shown) + text[end:]
        for name in filter(lambda name: Path(name).exists(), pages.figures(page)):
            small = Image.open(name).convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE)
            small.save(pages.ROOT / "docs" / "images" / name, optimize=True)
    page.write_text(text, encoding="utf-8")
    pyplot.close("all")


if __name__ == "__main__":
    matplotlib.use("Agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or pages.PAGES:
        print(page.name)
        refresh(page)
