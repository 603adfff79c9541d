"""Many cohorts fitted at once, as in a simulation study or a bootstrap."""

from collections.abc import Sequence

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import CPU_WIDTH
from jaxgrowth.engine.runtime import find_devices, spread
from jaxgrowth.engine.together import in_step
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.fitting import fit
from jaxgrowth.inference.result import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.specification import Specification
from jaxgrowth.progress import listening


def fit_many(
    models: Sequence[Model | Specification],
    cohorts: Sequence[Cohort],
    *,
    integration: str = "quadrature",
    reml: bool = False,
    device: str = "auto",
) -> list[Fit | JaxgrowthError]:
    """Each cohort's Fit of its own model, or the error that refused it.

    On a CPU the fits share the cores, a block at a time. On a GPU they share each kernel call.
    A result does not depend on the other cohorts. Each Fit holds its data, so keep batches bounded.
    """
    find_devices(device)
    largest = max((cohort.n_children for cohort in cohorts), default=0)
    together = device == "gpu" and largest <= 4 * CPU_WIDTH
    own = "cpu" if together else device

    def one(pair: tuple[Model | Specification, Cohort]) -> Fit | JaxgrowthError:
        try:
            with listening(None):
                return fit(*pair, integration=integration, reml=reml, device=own)
        except JaxgrowthError as error:
            return error.with_traceback(None)  # whose frames would keep the blocks alive
        except np.linalg.LinAlgError as error:
            return JaxgrowthError(f"The fit broke down numerically: {error}.")

    pairs = list(zip(models, cohorts, strict=True))
    return in_step(one, pairs, find_devices(device)[0]) if together else spread(one, pairs)
