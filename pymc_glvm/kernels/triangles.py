"""Small dense linear algebra for many respondents at once, who run along the last axis."""

import math

from pymc_glvm.arrays import Floats
from pymc_glvm.kernels.jit import inner, kernel
from pymc_glvm.kernels.vectors import add_product


@kernel
def cholesky(matrix: Floats, floor: float, size: int) -> None:
    """Overwrite lower triangles with their Cholesky factors. A pivot that is negative or small
    is replaced by its size or `floor`, so an indefinite matrix still gives a usable factor."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            target = matrix[a, b]
            for k in range(b):
                add_product(target, -1.0, matrix[a, k], matrix[b, k], size)
            if a == b:
                for j in range(size):
                    pivot = abs(target[j])
                    target[j] = math.sqrt(pivot if pivot > floor else floor)
            else:
                _divide(target, matrix[b, b], size)


@kernel
def solve_lower(root: Floats, vector: Floats, size: int) -> None:
    """Overwrite `vector` with the inverse of `root` times it."""
    for a in range(len(root)):
        for b in range(a):
            add_product(vector[a], -1.0, root[a, b], vector[b], size)
        _divide(vector[a], root[a, a], size)


@kernel
def solve_upper(root: Floats, vector: Floats, size: int) -> None:
    """Overwrite `vector` with the inverse of the transpose of `root` times it."""
    for a in range(len(root) - 1, -1, -1):
        for b in range(a + 1, len(root)):
            add_product(vector[a], -1.0, root[b, a], vector[b], size)
        _divide(vector[a], root[a, a], size)


@inner
def _divide(target: Floats, by: Floats, size: int) -> None:
    for j in range(size):
        target[j] /= by[j]
