import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from jaxgrowth.engine.integration.truncated import rate_rule
from tests.prediction_cases import cubic_fit


@pytest.mark.parametrize("factor", [1.0, -1.0])
@pytest.mark.parametrize("rate", [0.03, 1.0, 3.7, 40.0])
def test_the_rule_integrates_a_steep_function_up_to_the_cut(rate, factor):
    layout = cubic_fit().spec.layout
    slots = np.zeros((layout.n_slots, 1))
    slots[0], slots[layout.n_parameters] = -rate, factor
    rule = rate_rule(layout, slots, np.array([[[0.0], [1.0]]]), 24)

    def integrand(r):
        return (np.expm1(-5 * r) / r) ** 2 * norm.pdf(r, rate)

    found = np.exp(rule.log_weights[:24, 0]) @ integrand(rate - factor * rule.nodes[:24, 0])
    assert found == pytest.approx(quad(integrand, max(rate - 9, 0), rate + 9)[0], rel=1e-7)
