from .data.checks import check_cohort as check_cohort
from .data.cohort import Cohort as Cohort
from .data.reading import read_cohort as read_cohort
from .data.who import who_measurement as who_measurement
from .data.who import who_zscores as who_zscores
from .errors import DataError as DataError
from .errors import JaxgrowthError as JaxgrowthError
from .errors import ModelError as ModelError
from .inference.fitting import fit as fit
from .inference.likelihood import loglik as loglik
from .inference.result import Fit as Fit
from .inference.storage import load as load
from .models.linear_sde import LinearSDE as LinearSDE
from .models.lmm import LMM as LMM
from .models.ou import OU as OU
from .models.polynomial import PolynomialSDE as PolynomialSDE

__version__: str
