"""One model fitted to many cohorts, as in a simulation study or a bootstrap."""

from collections.abc import Sequence

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import CPU_WIDTH
from jaxgrowth.engine.runtime import find_devices, spread
from jaxgrowth.engine.together import in_step
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.fitting import check_options, fit
from jaxgrowth.inference.result import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.progress import listening


def fit_many(
    model: Model,
    cohorts: Sequence[Cohort],
    *,
    integration: str = "quadrature",
    reml: bool = False,
    device: str = "auto",
) -> list[Fit | JaxgrowthError]:
    """Each cohort's Fit, or the error that refused it.

    On a CPU the fits share the cores, a block at a time. On a GPU they share each kernel call.
    A result does not depend on the other cohorts. Each Fit holds its data, so keep batches bounded.
    """
    check_options(model, integration, reml)
    find_devices(device)
    largest = max((cohort.n_children for cohort in cohorts), default=0)
    together = device == "gpu" and largest <= 4 * CPU_WIDTH
    own = "cpu" if together else device

    def one(cohort: Cohort) -> Fit | JaxgrowthError:
        try:
            with listening(None):
                return fit(model, cohort, integration=integration, reml=reml, device=own)
        except JaxgrowthError as error:
            return error.with_traceback(None)  # whose frames would keep the blocks alive
        except np.linalg.LinAlgError as error:
            return JaxgrowthError(f"The fit broke down numerically: {error}.")

    return in_step(one, cohorts, find_devices(device)[0]) if together else spread(one, cohorts)
