"""The manual's code and commands run and print what it shows, and its links lead somewhere."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer
from matplotlib import pyplot

import jaxgrowth as jg
from docs.tools import pages
from jaxgrowth.cli import app

SETTING_UP = {"python3", "source", "pip", "pytest", "mkdocs", "micromamba"}
COMMANDS = typer.main.get_command(app).commands


def each_page(*languages):
    def suits(page):
        return not languages or any(block.language in languages for block in pages.blocks(page))

    chosen = list(filter(suits, pages.PAGES))
    return pytest.mark.parametrize("page", chosen, ids=lambda p: str(p.relative_to(pages.ROOT)))


@each_page("python", "sh")
def test_the_examples_give_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "docs"}
    for block, printed in pages.run(page, namespace):
        is_current = block.shown is None or pages.agrees(printed, block.shown)
        assert is_current, f"It prints\n{printed}If that is right, run docs.tools.refresh."
    pyplot.close("all")
    assert all(x.converged for x in namespace.values() if isinstance(x, jg.Fit))
    if "jg" in namespace:
        assert [name for name in pages.figures(page) if not Path(name).exists()] == []


@each_page("py", "sh", "bash")
def test_what_is_not_run_names_real_things(page):
    for block in pages.blocks(page):
        if block.language == "py":
            compile(block.code, str(page), "exec")
            assert set(re.findall(r"\bjg\.(\w+)", block.code)) <= set(jg.__all__)
        for command in pages.commands(block.code) if block.language in ("sh", "bash") else []:
            if pages.is_ours(command):
                known = {flag for x in COMMANDS[command[1]].params for flag in x.opts}
                assert {word for word in command if word.startswith("--")} <= known
            else:
                assert Path(command[0]).name in SETTING_UP or command[:2] == ["python", "-m"]


@each_page()
def test_the_scripts_and_links_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = [page.parent / x for x in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    paths += [pages.ROOT / x for x in re.findall(r"\b(?:examples|benchmarks)/[\w/]+\.\w+", text)]
    assert [path for path in paths if not path.exists()] == []
    assert [x for x in re.findall(r"python -m ([\w.]+)", text) if not find_spec(x)] == []


def test_a_stale_output_is_noticed():
    assert pages.agrees("z  -0.31\nmore\n", "z -0.30\n...\n")
    for printed in ("z -0.32\n", "z 0.30\n", "y -0.30\n", "z -0.30\nmore\n", ""):
        assert not pages.agrees(printed, "z -0.30\n")
    assert not pages.agrees("201 children\n", "200 children\n")
