"""Running the manual's examples, for the tests and for `refresh`.

A page's blocks run in order, in one folder. The fence says what to do with each:

    python, sh   run; a `text` block right after is what it prints
    toml         written to the file that its first line names
    py, bash     too slow to run, or in need of other files, so only checked
"""

import contextlib
import io
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from typer.testing import CliRunner

from jaxgrowth.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MORE = "...\n"
"""As the last line of an output, it stands for the rest."""

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
_NUMBER = re.compile(r"(-?\d+\.\d+)")


class Block(NamedTuple):
    language: str
    code: str
    shown: str | None
    """The output that the page shows."""
    span: tuple[int, int]
    """Where that output is in the page."""


def blocks(page: Path) -> list[Block]:
    found = _BLOCK.finditer(page.read_text(encoding="utf-8"))
    return [Block(*match.groups(), match.span(3)) for match in found]


def figures(page: Path) -> list[str]:
    """The names of the figures that a page shows."""
    return re.findall(r"\]\((?:docs/)?images/([\w.-]+)\)", page.read_text(encoding="utf-8"))


def commands(script: str) -> list[list[str]]:
    lines = re.split(r"\n|&&", script.replace("\\\n", " "))
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def is_ours(command: list[str]) -> bool:
    return Path(command[0]).name == "jaxgrowth"


def run(page: Path, namespace: dict[str, Any]) -> Iterator[tuple[Block, str]]:
    """Each block that runs, with what it printed. Files are left in the current folder."""
    Path("examples").mkdir()
    shutil.copy(ROOT / "examples" / "visits.csv", "examples")
    for block in blocks(page):
        if block.language == "toml":
            Path(block.code.partition("\n")[0].removeprefix("# ")).write_text(block.code)
        elif block.language == "sh":
            yield block, "".join(map(_invoke, filter(is_ours, commands(block.code))))
        elif block.language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed, wide_tables():
                exec(compile(block.code, str(page), "exec"), namespace)
            yield block, printed.getvalue()


def wide_tables() -> contextlib.AbstractContextManager:
    """Otherwise pandas cuts its tables to the terminal at hand."""
    return pd.option_context("display.width", 100, "display.max_columns", 20)


def _invoke(command: list[str]) -> str:
    result = CliRunner().invoke(app, command[1:], catch_exceptions=False)
    if result.exit_code:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{result.output}")
    return result.stdout


def as_shown(printed: str, shown: str) -> str:
    """`printed`, cut where `shown` is."""
    lines = [line.rstrip() + "\n" for line in printed.splitlines()]
    return "".join([*lines[: shown.count("\n") - 1], MORE] if shown.endswith(MORE) else lines)


def agrees(printed: str, shown: str) -> bool:
    """The same words. A decimal may be one off in its last digit, as rounding differs by CPU."""
    got, wanted = (_NUMBER.split(text) for text in (as_shown(printed, shown), shown))
    if [text.split() for text in got[::2]] != [text.split() for text in wanted[::2]]:
        return False
    return all(
        abs(float(a) - float(b)) < 1.5 * 10 ** -max(len(x.partition(".")[2]) for x in (a, b))
        for a, b in zip(got[1::2], wanted[1::2])
    )
