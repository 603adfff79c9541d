"""The points to try next, until each curve's target is closely bracketed."""

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.studies.curves.interpolation import Curve
from jaxgrowth.analyses.studies.curves.points import Point
from jaxgrowth.analyses.studies.curves.result import Power
from jaxgrowth.data.limits import MAX_ROWS

_FEWEST_CHILDREN = 10
_FEWEST_CLUSTERS = 4


def children_in(clusters: int, design: Design) -> int:
    """With as many children in each as the design has."""
    return round(clusters * design.n_children / (design.clusters or 1))


def further_points(result: Power, design: Design, max_children: int) -> set[Point]:
    points = set()
    for curve in Curve.all_in(result.table, result.find):
        if result.target and curve.rows["effect"].any():
            last = curve.rows.iloc[-1]
            counts = (int(last.get(name, 0)) for name in ("clusters", "n_children"))
            point = Point(int(last["visits"]), float(last["effect"]), *counts)
            most = min(max_children, MAX_ROWS // point.visits)
            for value in curve.next_values(result.target, result.alpha):
                points.add(_moved(point, result.find, value, design, most))
    return points


def _moved(point: Point, axis: str, value: float, design: Design, most_children: int) -> Point:
    """To a round value, and for counts one that the arms can share equally."""
    if axis == "effect":
        return point._replace(effect=float(f"{value:.3g}"))
    if axis == "n_children":
        even = min(2 * round(value / 2), most_children)
        return point._replace(
            n_children=max(even, min(_FEWEST_CHILDREN, most_children), point.clusters)
        )
    cells = design.cluster_cells
    most = most_children * (design.clusters or 1) // design.n_children // cells
    count = max(cells * min(round(value / cells), most), 2 * cells, _FEWEST_CLUSTERS)
    return point._replace(clusters=count, n_children=children_in(count, design))
