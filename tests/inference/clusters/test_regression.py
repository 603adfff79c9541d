import numpy as np
import pytest
from scipy import linalg, stats

import jaxgrowth as jg
from jaxgrowth.inference.intervals.regression import regress


def by_definition(outcome, matrix, cluster):
    """CR2 and Bell and McCaffrey's degrees of freedom, with every matrix written out."""
    weights = np.linalg.pinv(matrix)
    annihilator = np.eye(len(matrix)) - matrix @ weights
    inside = annihilator * np.equal.outer(cluster, cluster)
    adjusted = weights @ np.linalg.inv(linalg.sqrtm(inside).real)
    for row in adjusted:
        forms = annihilator @ (row[:, None] * np.equal.outer(cluster, np.unique(cluster)))
        values = np.linalg.eigvalsh(forms.T @ forms)
        yield np.linalg.norm(outcome @ forms), values.sum() ** 2 / (values**2).sum()


@pytest.mark.parametrize("seed", range(3))
def test_errors_by_cluster_match_their_definition(seed):
    rng = np.random.default_rng(seed)
    cluster = rng.permutation(np.repeat(np.arange(9) * 7, rng.integers(1, 12, 9)))
    matrix = np.column_stack([cluster**0, cluster % 2, rng.normal(size=len(cluster))])
    outcome = rng.normal(size=len(cluster)) + np.sin(cluster)
    estimate, se, _, upper, p = regress(outcome, matrix, cluster, 0.9).T
    expected, freedom = np.transpose(list(by_definition(outcome, matrix, cluster)))
    assert se == pytest.approx(expected)
    assert upper == pytest.approx(estimate + stats.t.ppf(0.95, freedom) * expected)
    assert p == pytest.approx(2 * stats.t.sf(abs(estimate / expected), freedom))


def test_equal_clusters_give_the_t_test_of_their_means():
    outcome, cluster = np.random.default_rng(0).normal(size=40), np.arange(40) // 5
    found = regress(outcome, np.column_stack([cluster**0, cluster > 3]), cluster, 0.95)
    assert found[1, -1] == pytest.approx(stats.ttest_ind(*outcome.reshape(2, 4, 5).mean(2)).pvalue)
    with pytest.raises(jg.DataError, match="each needs two"):
        regress(outcome, np.column_stack([cluster**0, cluster > 6]), cluster, 0.95)
