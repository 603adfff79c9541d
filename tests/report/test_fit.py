import re
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib import pyplot

import jaxgrowth as jg
from jaxgrowth.report.page import Section, table
from tests.oracles import as_cohort
from tests.prediction_cases import SPLINE_LMM, cubic_fit, lmm_fit, with_arms


def written(fit, tmp_path, **options):
    jg.write_report(fit, tmp_path / "report.html", **options)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    return re.sub(r'src="data:image/png;base64,[^"]+"', "PNG", page)


def test_an_sdes_page_is_whole_and_self_contained(tmp_path):
    fit, open_before = cubic_fit(), pyplot.get_fignums()
    extra = Section("More", [table(pd.DataFrame({"n": [1234]}), index=False)])
    page = written(fit, tmp_path, comparison={"mine": fit}, sections=[extra])
    titles = ["Results", "Episodes", "Data", "Model", "Estimates", "Comparison", "Diagnostics"]
    titles += ["Figures", "More"]
    assert re.findall("<h2>(.*)</h2>", page) == titles
    assert page.count("PNG") == 6
    for text in (fit.model.equation(), f"{fit.params['a1']:.3f}", "mine", "1,234", "no estimate"):
        assert text in page
    assert not re.search(r'src=|href="[^#]|<script|<link|url\(|could not be', page)
    assert pyplot.get_fignums() == open_before


def test_it_names_no_child_and_keeps_text_as_text(tmp_path, monkeypatch):
    frame = with_arms(1).replace({"arm": {"b": "b<script>$b^$"}})
    frame["id"] = "secret" + frame["id"].astype(str)
    frame.loc[frame["id"] == "secret3", "id"] = "SECRET2"
    frame.loc[5, "zwfl"] = frame.loc[17, "x"] = None
    labels = []
    set_text = pyplot.Text.set_text
    monkeypatch.setattr(
        pyplot.Text, "set_text", lambda self, s: (labels.append(s), set_text(self, s))
    )
    page = written(jg.fit(SPLINE_LMM, as_cohort(frame)), tmp_path)
    assert "Example 1" in labels
    assert "secret" not in (page + str(labels)).lower()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "Of 1,440 rows read, 1,438 were used" in page
    assert "x is missing" in page


def test_a_failed_fit_says_so_first_and_draws_nothing(tmp_path):
    page = written(replace(lmm_fit(), failure="it stalled"), tmp_path)
    assert page.index("did not converge: it stalled") < page.index("<h2>Data")
    assert "PNG" not in page


def test_a_fit_without_its_cohort_has_a_shorter_page(tmp_path):
    lmm_fit().save(tmp_path / "fit.json")
    page = written(jg.load(tmp_path / "fit.json"), tmp_path)
    assert re.findall("<h2>(.*)</h2>", page) == ["Results", "Data", "Model", "Estimates"]


def test_it_does_not_write_over_the_input(tmp_path):
    with_arms(1).to_csv(source := tmp_path / "visits.csv")
    with pytest.raises(jg.JaxgrowthError, match="over the input"):
        jg.write_report(jg.fit(SPLINE_LMM, as_cohort(source)), source)
