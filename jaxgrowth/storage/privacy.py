"""Refusing to save estimates that are, in effect, one or two children's own values."""

from jaxgrowth.errors import DataError, listing
from jaxgrowth.models.formulas import rare_levels
from jaxgrowth.models.formulas.rare import FEW
from jaxgrowth.models.specification import Bound


def require_no_rare_levels(bound: Bound) -> None:
    model, cohort = bound.spec.model, bound.cohort
    traits = {name: cohort.per_child(name)[0].array[cohort.child] for name in model.child_columns()}
    frame = model.visit_frame(cohort).assign(**traits)
    encodings = bound.spec.encodings.values()
    rare = [name for each in encodings for name in rare_levels(each, frame, cohort.child)]
    if cohort.n_children <= FEW:
        rare = [f"the whole cohort (n = {cohort.n_children})"]
    if rare:
        raise DataError(
            "A saved file would give away the values of the one or two children in each of these: "
            f"{listing(dict.fromkeys(rare))}. Merge those levels with others, or leave the "
            "children out. If the file will be kept as safe as the data, save it with "
            "allow_rare_levels=True, or --allow-rare-levels."
        )
