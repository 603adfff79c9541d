import pandas as pd
import pytest

import jaxgrowth as jg
from tests.prediction_cases import lmm_fit


def test_a_fits_tables_are_rounded_in_markdown_and_whole_in_csv(tmp_path):
    fit = lmm_fit()
    (page,) = jg.write_tables(fit, tmp_path / "results.md")
    row = "| arm: b less a | all | {estimate:.2f} ({lower:.2f} to {upper:.2f}) |"
    assert row.format(**fit.table().loc["arm[T.b]"]) in page.read_text()
    files = jg.write_tables(fit, tmp_path / "results.csv")
    names = ["means", "differences", "recovery", "coefficients"]
    assert [file.name for file in files] == [f"results-{name}.csv" for name in names]
    assert pd.read_csv(files[3])["estimate"].tolist() == pytest.approx(fit.params.tolist())


def test_text_stays_text_and_no_input_is_replaced(tmp_path):
    frame = pd.DataFrame({"site": ["a|b\n<i>", "=1+1"], "p": [0.0001, 0.5]})
    assert jg.write_tables(frame, tmp_path / "t.md")[0].read_text().splitlines() == [
        "| site | p |",
        "| --- | --- |",
        r"| a\|b \<i\> | \<0.001 |",
        "| =1+1 | 0.500 |",
    ]
    (tmp_path / "t-b.csv").write_text("data")
    with pytest.raises(jg.JaxgrowthError, match="over the input"):
        jg.write_tables({"a": frame, "b": frame}, tmp_path / "t.csv", inputs=[tmp_path / "t-b.csv"])
    assert not (tmp_path / "t-a.csv").exists()
