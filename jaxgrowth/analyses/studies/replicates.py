"""Running replicates in bounded batches, here or on a Dask cluster, and keeping their results."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from jaxgrowth import progress as reporting
from jaxgrowth.analyses.studies import witnesses
from jaxgrowth.analyses.studies.checkpoint import Checkpoint
from jaxgrowth.analyses.studies.fingerprint import fingerprint
from jaxgrowth.analyses.studies.job import Job, Replicates, tabulate
from jaxgrowth.data.limits import require_within
from jaxgrowth.engine.runtime import n_threads, stream
from jaxgrowth.engine.sharing import SIDE_BY_SIDE
from jaxgrowth.errors import JaxgrowthError, require_count
from jaxgrowth.files import PathLike
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.progress import Progress

MAX_ANALYSES = 10_000_000
_BATCH_VISITS = 2_000_000
_LEAST_BATCH = 24

Wanted = Mapping[str, Sequence[int]]
"""Some replicates of each of some jobs, by name."""


@dataclass(eq=False)
class Runner:
    """Each replicate of each named job is run once, however often it is asked for.

    `job_named` raises KeyError for a name that is no part of the study. `definition` holds the
    study's declared inputs. The rest are the options of `study`.
    """

    job_named: Callable[[str], Job]
    definition: Any
    methods: list[str]
    replicates: int
    seed: int
    level: float
    path: PathLike | None
    client: Any
    batch_size: int | None
    progress: Progress

    def __post_init__(self) -> None:
        require_count("replicates", self.replicates)
        require_count("seed", self.seed, 0)
        require_count("batch_size", 1 if self.batch_size is None else self.batch_size)
        normal_quantile(self.level)
        if not (self.client is None or hasattr(self.client, "scheduler_info")):
            raise JaxgrowthError(f"client is a dask.distributed Client, not {self.client!r}.")
        self.seed, self.level = int(self.seed), float(self.level)
        self._checkpoint: Checkpoint | None = None
        self._done: dict[str, Replicates] = {}

    def run(self, names: Sequence[str]) -> pd.DataFrame:
        """A row for each of the named jobs, and each method, replicate and term."""
        analyses = self.replicates * len(names) * len(self.methods)
        require_within(analyses, MAX_ANALYSES, "The study", "analyses", "Split it, by scenario.")
        for name in names:
            self.job_named(name).simulator.draw(self.seed, 0)  # a mistake in the last shows at once
        every = range(self.replicates)
        with reporting.spinner(self.progress is True):
            if self.path is not None and self._checkpoint is None:
                self._resume(self.path)
            waiting = {n: [k for k in every if k not in self._done.get(n, ())] for n in names}
            count = sum(map(len, waiting.values()))
            if count and self._checkpoint and not self._checkpoint.is_current:
                # A changed default may move only a few replicates, so none is taken on trust.
                self._require_stored({name: sorted(done) for name, done in self._done.items()})
                self._checkpoint.migrate(self._header)
            meter = reporting.Meter(len(names) * self.replicates, count, self.progress)
            meter.advance(0)
            with closing(self._results(waiting)) as results:
                for name, batch in results:
                    self._keep(name, batch)
                    meter.advance(len(batch))
        return tabulate({n: {k: self._done[n][k] for k in every} for n in names}, self.methods)

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know."""
        note = "These replicates were stored by another release, whose defaults may have differed."
        return [note] if self._checkpoint and not self._checkpoint.is_current else []

    @cached_property
    def _header(self) -> dict[str, Any]:
        study = fingerprint([self.definition, self.seed, self.level])
        return {"study": study, "methods": self.methods, "seed": self.seed, "level": self.level}

    def _resume(self, path: PathLike) -> None:
        checkpoint = self._checkpoint = Checkpoint.open_or_begin(path, self._header)
        if checkpoint.is_current and checkpoint.header.get("study") != self._header["study"]:
            raise self._refusal("its scenarios, methods or seed differ")
        self._done = checkpoint.read()
        for name in self._done:
            try:
                self.job_named(name)
            except KeyError:
                raise self._refusal(f"it has the scenario {name!r}") from None
        # Another release's replicates need only be this study's, until one would be added.
        lenient = partial(witnesses.same_study, self.level)
        chosen = {name: witnesses.choose(done) for name, done in self._done.items()}
        self._require_stored(chosen, witnesses.agree if checkpoint.is_current else lenient)

    def _require_stored(self, wanted: Wanted, test: Callable = witnesses.agree) -> None:
        if change := self._first_change(self._done, wanted, test):
            raise self._refusal(
                f"{change} now gives another result. A function, a value that it reads or one of "
                "jaxgrowth's defaults has changed"
            )

    def _refusal(self, why: str) -> JaxgrowthError:
        return JaxgrowthError(
            f"{self.path} is the checkpoint of a different study: {why}. It was left alone, and "
            "jaxgrowth.read_checkpoint gives its results. Give another path, or remove the file."
        )

    def _first_change(
        self, known: Mapping[str, Replicates], wanted: Wanted, test: Callable = witnesses.agree
    ) -> str:
        """Work the `wanted` replicates out again, and name one that is not as `known`, if any."""
        reporting.report("Checking the checkpoint")
        with closing(self._results(wanted)) as results:
            for name, batch in results:
                for index, outcomes in batch.items():
                    if len(known[name][index]) != len(outcomes):
                        return f"replicate {index} of {name!r}, with another number of methods,"
                    for method, *pair in zip(self.methods, known[name][index], outcomes):
                        if not test(*pair):
                            return f"replicate {index} of {name!r}, by the method {method!r},"
        return ""

    def _keep(self, name: str, batch: Replicates) -> None:
        if self._checkpoint:
            # Better to learn now than after a kill that the study could never be resumed.
            first = {} if self._done else {name: [min(batch)]}
            if first and (change := self._first_change({name: batch}, first)):
                raise JaxgrowthError(
                    f"A checkpoint needs results that repeat, but {change} changes each time. "
                    "Seed any random numbers from the cohort, as in "
                    "np.random.default_rng(cohort.values.view('uint64'))."
                )
            self._checkpoint.add(name, batch.items())
        compact = {k: [outcome.compact() for outcome in row] for k, row in batch.items()}
        self._done.setdefault(name, {}).update(compact)

    def _results(self, wanted: Wanted) -> Generator:
        """A job's name and some of its replicates, for each batch as it is finished."""
        jobs = {name: self.job_named(name) for name in wanted}

        def cut(size_for: Callable[[Job], int]) -> list[tuple[str, Sequence[int]]]:
            sized = ((name, own, size_for(jobs[name])) for name, own in wanted.items())
            return [(name, x[k : k + n]) for name, x, n in sized for k in range(0, len(x), n)]

        if self.client is not None:
            return self._away(jobs, cut(partial(self._size, _LEAST_BATCH, _BATCH_VISITS)))
        # With a batch on each thread, one's Python runs while another's kernels do.
        threads = n_threads()
        share = _BATCH_VISITS // (threads + 1)
        batches = cut(partial(self._size, _LEAST_BATCH, share))
        are_small = all(job.simulator.design.planned_visits <= share for job in jobs.values())
        if self.batch_size is None and are_small and len(batches) > threads > 1:
            return self._streamed(jobs, batches, threads)
        return self._here(jobs, cut(partial(self._size, _LEAST_BATCH * threads, _BATCH_VISITS)))

    def _size(self, replicates: int, visits: int, job: Job) -> int:
        """Of a batch, within a number of each."""
        replicates = SIDE_BY_SIDE if job.simulator.device == "gpu" else replicates
        return self.batch_size or max(
            min(replicates, visits // job.simulator.design.planned_visits), 1
        )

    def _here(self, jobs: Mapping[str, Job], batches: list) -> Generator:
        return ((name, jobs[name].run(self.seed, self.level, indices)) for name, indices in batches)

    def _streamed(self, jobs: Mapping[str, Job], batches: list, threads: int) -> Generator:
        def begin(batch: tuple[str, Sequence[int]]) -> Callable[[], Replicates]:
            return jobs[batch[0]].begin(self.seed, self.level, batch[1])

        with closing(stream(begin, batches, threads)) as begun:
            for (name, _), finish in zip(batches, begun):
                yield name, finish()

    def _away(self, jobs: Mapping[str, Job], batches: list) -> Generator:
        from distributed import as_completed

        # As a task, unlike scattered data, a job is made again if its worker dies.
        submit = partial(self.client.submit, pure=False)
        sent = {name: submit(_Parcel(jobs[name]).open) for name in dict(batches)}
        futures = {
            submit(Job.run, sent[name], self.seed, self.level, indices): name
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
