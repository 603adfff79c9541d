"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import jaxgrowth as jg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "docs"}
    for block in code_of(page):
        exec(compile(block, str(page), "exec"), namespace)
    fits = [value for value in namespace.values() if isinstance(value, jg.Fit)]
    assert "jg" in namespace and all(fit.converged for fit in fits)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_exists_and_is_listed():
    listed = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert all(getattr(jg, name) for name in jg.__all__)
    assert [name for name in jg.__all__ if f"`{name}" not in listed] == []
