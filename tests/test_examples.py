import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICKLY = {
    "log_normal_rate.py": ("", "half-life"),
    "methods_comparison.py": ("--replicates 2 --children 120", "coverage"),
    "numpyro_model.py": ("", "r_hat"),
    "paper_comparison.py": ("--children 120", "aic"),
    "trial_methods.py": ("--replicates 2 --truths LMM --methods ancova crs", "false positives"),
    "trial_power.py": ("--replicates 4 --children 60 120", "power"),
    "velocity_paper.py": ("", "crs"),
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_the_example_runs(name, tmp_path, monkeypatch, capsys):
    arguments, expected = QUICKLY[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert expected in capsys.readouterr().out.lower() or list(tmp_path.glob("*.png"))
