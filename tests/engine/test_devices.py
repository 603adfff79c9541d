import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import jaxgrowth as jg
from tests.oracles import as_cohort, simulate_ou

SCRIPT = """
import json
import jaxgrowth as jg
from jaxgrowth.inference.objective import make_marginal
from tests.oracles import as_cohort, simulate_ou

fit = jg.fit(jg.OU(measurement_error=False), as_cohort(simulate_ou(0, n=900)))
marginal = make_marginal(fit.data, fit.floor, "auto")
used = {part.packed.block.values.device.id for part in marginal.parts}
print(json.dumps([len(used), fit.params.tolist(), fit.random_effects["beta"].tolist()]))
"""


def test_several_devices_share_the_children():
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, cwd=root)
    used, params, effects = json.loads(output)
    alone = jg.fit(jg.OU(measurement_error=False), as_cohort(simulate_ou(0, n=900)))
    assert used == 3
    assert params == pytest.approx(alone.params.tolist(), rel=1e-7)
    assert effects == pytest.approx(alone.random_effects["beta"].tolist(), abs=1e-7)
