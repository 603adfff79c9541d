"""Seconds for each effective draw of the worst-mixed parameter: the cubic SDE, 460 children.

Both samplers run 2 chains, and their effective draws are counted by the same code. Ours is timed
in a new process with no compilation cache, so importing, fitting, compiling and the warm-up all
count. Stan's time has its warm-up but not its compiling, and it is the better of two programs.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxgrowth as jg
from benchmarks.common import COLUMNS, PEERS, paper_cohort, paper_model
from jaxgrowth.inference.bayes.diagnostics import mixing

CHAINS = 2
PROGRAMS = {"non-centred": "sde.stan", "centred": "sde_centred.stan"}


def least_ess(n_children: int, draws: int) -> float:
    cohort = jg.read_cohort(paper_cohort(n_children), **COLUMNS)
    posterior = jg.sample(paper_model(), cohort, draws=draws, chains=CHAINS, progress=False)
    posterior.require_converged()
    return float(posterior.summary()["ess"].min())


def ours(n_children: int, draws: int) -> float:
    code = f"from benchmarks.bench_bayes import least_ess; print(least_ess({n_children}, {draws}))"
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    began = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    return (time.perf_counter() - began) / json.loads(output)


def stan(program: str, n_children: int, draws: int, warmup: int) -> float:
    from cmdstanpy import CmdStanModel

    cohort = jg.read_cohort(paper_cohort(n_children), **COLUMNS)
    data = {
        "n_children": cohort.n_children,
        "n_rows": cohort.n_visits,
        "t": cohort.days / paper_model().time_scale,
        "x": cohort.values,
        "start": cohort.offsets + 1,
        "group": (cohort.per_child("site")[0] == "TZ").to_numpy(float),
    }
    with tempfile.TemporaryDirectory() as folder:
        model = CmdStanModel(stan_file=Path(shutil.copy(PEERS / program, folder)))
        began = time.perf_counter()
        result = model.sample(
            data,
            chains=CHAINS,
            iter_warmup=warmup,
            iter_sampling=draws,
            inits=0.5,
            seed=1,
            show_progress=False,
        )
        seconds = time.perf_counter() - began
    values = np.hstack([result.stan_variable("beta"), result.stan_variable("sds")])
    return seconds / float(mixing(values.reshape(CHAINS, draws, -1))["ess"].min())


def run(n_children: int = 460, draws: int = 500, stan_warmup: int = 300) -> list[dict]:
    peers = {name: stan(file, n_children, draws, stan_warmup) for name, file in PROGRAMS.items()}
    better = min(peers, key=peers.__getitem__)
    return [
        {
            "work": f"NUTS, cubic SDE, {n_children} children: one effective draw",
            "peer": f"Stan, {better} (the better of two)",
            "peer_seconds": peers[better],
            "seconds": ours(n_children, draws),
            "target": 20.0,
            "notes": ", ".join(
                f"{name} {1 / seconds:.2g} a second" for name, seconds in peers.items()
            ),
        }
    ]
