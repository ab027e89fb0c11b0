"""The array types used in annotations throughout."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a scipy.sparse.csr_array; SciPy ships no types


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """The same array, made read-only."""
    array.setflags(write=False)
    return array


def read_only(matrix: Sparse) -> Sparse:
    """The same matrix, with its arrays made read-only."""
    for array in (matrix.data, matrix.indices, matrix.indptr):
        frozen(array)
    return matrix


def add_up(groups: Ints, amounts: NDArray[Any], count: int = 0) -> Floats:
    """The sum of the amounts in each of at least ``count`` groups."""
    return np.bincount(groups, amounts, count).astype(np.float64, copy=False)


def renumbered(labels: Ints) -> Ints:
    """The same groups in the same order, numbered from 0 without gaps."""
    numbers: Ints = np.cumsum(np.bincount(labels) > 0, dtype=labels.dtype) - 1
    return numbers[labels]


def spans(firsts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """For every number in the ranges ``firsts[i]:ends[i]``, one after another: its ``i``, and the number."""
    lengths = ends - firsts
    owners = np.arange(len(lengths)).repeat(lengths)
    return owners, np.arange(len(owners)) + (ends - lengths.cumsum()).take(owners)
