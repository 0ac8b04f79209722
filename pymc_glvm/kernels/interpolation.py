"""Functions of an answer and its location, read from a table."""

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.jit import kernel


@kernel
def add_interpolated(
    table: Floats, codes: Ints, places: Floats, weights: Floats, bounds: Ints, out: Floats
) -> None:
    """Add the weighted sum over each run of points to a column of `out`.

    `table` is functions by codes by knots. A run has one code, and its points lie at `places`,
    from 1 to two before the last knot. The cubic through the four nearest knots gives a value.
    """
    for run in range(len(codes)):
        code = np.uint64(codes[run])
        for point in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
            knot = np.int64(places[point])
            t, weight = places[point] - knot, weights[point]
            outer, inner = weight * t * (t - 1) * (1 / 6), weight * (t + 1) * (t - 2) * 0.5
            a, b, c, d = outer * (2 - t), inner * (t - 1), -inner * t, outer * (t + 1)
            for k in range(len(table)):
                out[k, run] += (
                    a * table[k, code, np.uint64(knot - 1)]
                    + b * table[k, code, np.uint64(knot)]
                    + c * table[k, code, np.uint64(knot + 1)]
                    + d * table[k, code, np.uint64(knot + 2)]
                )
