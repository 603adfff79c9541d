"""Running replicates in bounded batches, here or on a Dask cluster, and keeping their results."""

import sys
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth import progress as reporting
from jaxgrowth.analyses.studies.checkpoint import Checkpoint
from jaxgrowth.analyses.studies.fingerprint import fingerprint
from jaxgrowth.analyses.studies.job import Job, Outcome, tabulate
from jaxgrowth.analyses.studies.methods import COLUMNS, Answer
from jaxgrowth.data.limits import require_within
from jaxgrowth.engine import together
from jaxgrowth.engine.runtime import n_cores
from jaxgrowth.errors import JaxgrowthError, require_count
from jaxgrowth.files import PathLike
from jaxgrowth.inference.result import normal_quantile

MAX_ANALYSES = 10_000_000
_BATCH_VISITS = 2_000_000
_LEAST_BATCH = 16
_SECONDS_BETWEEN_LINES = 60

Progress = bool | Callable[[int, int], None]


class Runner:
    """Each replicate of each named job is run once, however often it is asked for."""

    def __init__(
        self,
        definition: Callable[[], Any],
        *,
        replicates: int,
        seed: int,
        level: float,
        checkpoint: PathLike | None,
        client: Any,
        batch_size: int | None,
        progress: Progress,
    ) -> None:
        require_count("replicates", replicates)
        require_count("seed", seed, 0)
        require_count("batch_size", 1 if batch_size is None else batch_size)
        normal_quantile(level)
        if not (client is None or hasattr(client, "scheduler_info")):
            raise JaxgrowthError(f"client is a dask.distributed Client, not {client!r}.")
        self.replicates, self.seed, self.level = replicates, seed, level
        self.client, self.batch_size, self.progress = client, batch_size, progress
        self._definition, self._path = definition, checkpoint
        self._done: dict[tuple[str, int], list[Outcome]] = {}
        self._terms: dict[tuple[str, ...], tuple[str, ...]] = {}

    @cached_property
    def _checkpoint(self) -> Checkpoint | None:
        if self._path is None:
            return None
        checkpoint = Checkpoint(
            self._path, fingerprint([self._definition(), self.seed, self.level])
        )
        for record in checkpoint.read():
            try:
                name, index, rows = record
                self._keep(name, index, [_restored(*row) for row in rows])
            except (TypeError, ValueError):
                raise JaxgrowthError(f"{checkpoint.path} holds a line that is no result.") from None
        return checkpoint

    def _keep(self, name: str, index: int, outcomes: list[Outcome]) -> None:
        """With one copy of each tuple of labels, which would otherwise outweigh the numbers."""
        self._done[name, index] = [
            Outcome(
                answer._replace(terms=self._terms.setdefault(answer.terms, answer.terms)), truth
            )
            for answer, truth in outcomes
        ]

    def run(self, jobs: Mapping[str, Job]) -> pd.DataFrame:
        """A row for each job, method, replicate and term."""
        analyses = self.replicates * sum(len(job.methods) for job in jobs.values())
        require_within(analyses, MAX_ANALYSES, "The study", "analyses", "Split it, by scenario.")
        for job in jobs.values():
            job.simulator.draw(self.seed, 0)  # a mistake in the last scenario shows at once
        checkpoint, batches = self._checkpoint, []
        for name, job in jobs.items():
            waiting = [k for k in range(self.replicates) if (name, k) not in self._done]
            size = self.batch_size or self._default_batch(job)
            batches += [(name, waiting[k : k + size]) for k in range(0, len(waiting), size)]
        meter = _Meter(len(jobs) * self.replicates, sum(len(b[1]) for b in batches), self.progress)
        results = self._here(jobs, batches) if self.client is None else self._away(jobs, batches)
        with reporting.spinner(self.progress is True), closing(results):
            meter.advance(0)
            for (name, indices), outcomes in results:
                if checkpoint:
                    rows = ([_stored(one) for one in replicate] for replicate in outcomes)
                    checkpoint.add([name, *pair] for pair in zip(indices, rows))
                for index, replicate in zip(indices, outcomes):
                    self._keep(name, index, replicate)
                meter.advance(len(indices))
        tables = [
            tabulate(name, method, [self._done[name, k][m] for k in range(self.replicates)])
            for name, job in jobs.items()
            for m, method in enumerate(job.methods)
        ]
        return pd.concat(tables, ignore_index=True)

    def _default_batch(self, job: Job) -> int:
        wanted = _LEAST_BATCH if self.client else max(_LEAST_BATCH, 4 * n_cores())
        wanted = together.MEMBERS if job.simulator.device == "gpu" else wanted
        return max(min(wanted, _BATCH_VISITS // job.simulator.design.planned_visits), 1)

    def _here(self, jobs: Mapping[str, Job], batches: list) -> Generator:
        return ((batch, jobs[batch[0]].run(self.seed, self.level, batch[1])) for batch in batches)

    def _away(self, jobs: Mapping[str, Job], batches: list) -> Generator:
        from distributed import as_completed

        # As a task, unlike scattered data, a job is made again if its worker dies.
        submit = partial(self.client.submit, pure=False)
        sent = {name: submit(_Parcel(jobs[name]).open) for name in dict(batches)}
        futures = {
            submit(Job.run, sent[name], self.seed, self.level, indices): (name, indices)
            for name, indices in batches
        }
        try:
            for future in as_completed(list(futures), loop=self.client.loop):
                yield futures[future], future.result()
                del futures[future]
                future.release()
        finally:
            self.client.cancel([*futures, *sent.values()])


@dataclass
class _Parcel:
    """Dask looks inside a task's arguments for other tasks, but not inside its function."""

    job: Job

    def open(self) -> Job:
        return self.job


class _Meter:
    """Progress: to a function, on a terminal's last line, or now and then in a job's log."""

    def __init__(self, total: int, waiting: int, progress: Progress) -> None:
        self.total, self.waiting, self.progress = total, waiting, progress
        self.run, self.began = 0, time.monotonic()
        self.written = self.began

    def advance(self, count: int) -> None:
        self.run += count
        now, left = time.monotonic(), self.waiting - self.run
        message = f"{self.total - left:,} of {self.total:,} replicates"
        if self.run:
            message += (
                f", about {timedelta(seconds=round((now - self.began) * left / self.run))} left"
            )
        reporting.report(message)
        if callable(self.progress):
            self.progress(self.total - left, self.total)
        elif self.progress and now - self.written > _SECONDS_BETWEEN_LINES:
            self.written = now
            if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
                print(message, file=sys.stderr, flush=True)


def _stored(outcome: Outcome) -> list[Any]:
    answer, truth = outcome
    return [answer.terms, answer.values.tolist(), answer.failure, answer.boundary, truth.tolist()]


def _restored(terms: list, values: list, failure: str, boundary: bool, truth: list) -> Outcome:
    table = np.array(values, float).reshape(len(terms), len(COLUMNS))
    answer = Answer(tuple(terms), table, str(failure), bool(boundary))
    return Outcome(answer, np.array(truth, float).reshape(len(terms)))
