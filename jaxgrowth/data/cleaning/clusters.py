"""The column of villages, clinics or households: one for each child."""

import numpy as np

from jaxgrowth.data import values
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.options import spelled
from jaxgrowth.errors import DataError, listing

NO_CLUSTER = "missing cluster"
MOVED = "the child was kept in its first cluster"


def settle(records: Records) -> None:
    """Give all of a child's rows its cluster, and drop the children who have none."""
    options, child = records.options, records.child
    if (name := options.cluster) is None:
        return
    if name in (options.age, options.outcome) or (name,) == tuple(options.id):
        raise DataError(
            f"The cluster {name!r} is also the id, the age or the outcome. Name the column of "
            "the villages, clinics or households in which children were sampled or randomised."
        )
    column = records.frame[name]
    codes = values.distinct(column)[0]
    known = np.flatnonzero((codes >= 0) & (child >= 0))
    known = known[np.argsort(records.days[known], kind="stable")]
    children, earliest = np.unique(child[known], return_index=True)
    source = np.full(child.max(initial=-1) + 2, -1)
    source[children] = known[earliest]
    source = source[child]
    moved = (codes >= 0) & (source >= 0) & (codes != codes[source])
    if moved.any() and not options.trust_values:
        own = child == child[moved.argmax()]
        raise DataError(
            f"Child {records.child_in(int(moved.argmax()))} is in more than one {name} "
            f"({listing(column[own].dropna().unique())}; {len(np.unique(child[moved])):,} such "
            f"ids). If these are different children, pass {spelled('id', [name, *options.id])}. "
            f"If they moved, {spelled('trust_values', True)} keeps each in its first."
        )
    records.mark("noted", MOVED, moved)
    records.mark("dropped", NO_CLUSTER, (source < 0) & (child >= 0))
    if filled := np.count_nonzero((codes < 0) & (source >= 0)):
        records.notes.append(f"Took {name} from the child's other rows in {filled:,} rows.")
    if filled or moved.any():
        records.frame[name] = values.copied(column, source)
