"""Records of arrays whose leading axis runs over problems. A single fit is a batch of one."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from scipy.sparse import csr_array

T = TypeVar("T")
LARGE = 128  # the size from which a matrix's structure is worth more than batching


def stack(records: Sequence[T]) -> T:
    return jax.tree.map(lambda *arrays: np.array(arrays), *records)


def join(batches: Sequence[T]) -> T:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)


def take(batch: T, who: Any) -> T:
    return jax.tree.map(lambda array: array[who], batch)


def put(batch: T, who: Any, part: T) -> None:
    for array, new in zip(jax.tree.leaves(batch), jax.tree.leaves(part)):
        array[who] = new


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1)


def outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., None] * b[..., None, :]


def apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def diagonal(matrices: np.ndarray) -> np.ndarray:
    """A view, through which the diagonals can be changed."""
    return np.einsum("...ii->...i", matrices)


def is_definite(matrix: np.ndarray) -> bool:
    """By Cholesky's method, which costs a tenth of what the eigenvalues do."""
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix).trace()))
    except np.linalg.LinAlgError:
        return False


def solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """For positive definite matrices, whose rows may differ greatly in scale."""
    size = np.sqrt(np.abs(diagonal(matrices)))
    scaled = np.linalg.solve(matrices / outer(size, size), (vectors / size)[..., None])
    return scaled[..., 0] / size


def inverse(matrix: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """Of one such matrix, with `ridge` added to its correlations' diagonal."""
    size = np.outer(*[np.sqrt(np.diag(matrix))] * 2)
    return np.linalg.inv(matrix / size + ridge * np.eye(len(matrix))) / size


def root_of(covariance: np.ndarray) -> np.ndarray:
    """Rows whose outer products sum to `covariance`."""
    scale = np.sqrt(np.abs(np.diag(covariance))) + 1e-150
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return (vectors * np.sqrt(values.clip(0))).T * scale


def congruent(change: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """`change matrices change'`, for Jacobians, which are nearly diagonal if they are large."""
    if change.shape[-1] < LARGE:
        return change @ matrices @ change.mT
    return np.array([c @ (c @ m).T for c, m in zip(map(csr_array, change), matrices)])
