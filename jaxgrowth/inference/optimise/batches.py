"""Records of arrays whose leading axis runs over problems. A single fit is a batch of one."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def stack(records: Sequence[T]) -> T:
    return jax.tree.map(lambda *arrays: np.array(arrays), *records)


def join(batches: Sequence[T]) -> T:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)


def take(batch: T, who: Any) -> T:
    return jax.tree.map(lambda array: array[who], batch)


def put(batch: Any, who: Any, part: Any) -> None:
    for array, new in zip(batch, part):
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
