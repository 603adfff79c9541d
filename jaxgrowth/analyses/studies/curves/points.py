"""One point on a power curve, and its name in a checkpoint."""

import re
from typing import NamedTuple

_NAME = re.compile(r"(\d+) children(?: in (\d+) clusters)?, (\d+) visits, effect ([-+.e\d]+)")


class Point(NamedTuple):
    visits: int
    effect: float
    clusters: int
    """Or zero, where the design draws none."""
    n_children: int

    def __str__(self) -> str:
        where = f" in {self.clusters} clusters" * bool(self.clusters)
        return f"{self.n_children} children{where}, {self.visits} visits, effect {self.effect!r}"

    @classmethod
    def named(cls, name: str) -> "Point":
        if not (found := _NAME.fullmatch(name)):
            raise KeyError(name)
        return cls(int(found[3]), float(found[4]), int(found[2] or 0), int(found[1]))
