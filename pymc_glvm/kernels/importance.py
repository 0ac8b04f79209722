"""Importance nodes: randomised Sobol points, bent along each axis to fit a posterior."""

import math

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.jit import inner, kernel
from pymc_glvm.kernels.random import normal_quantile, random_bits
from pymc_glvm.kernels.special import log
from pymc_glvm.kernels.vectors import fill

SOBOL_BITS = 30
MOST_SKEW = 0.12
_KNEE = 2.5
"""Beyond this the skew grows linearly, so that the map keeps rising on the short side."""
_FAR_TAIL = 5e-5
UNSHIFTED = -1
"""A key that leaves the points where they are."""
SQUASH = 6.0
"""A polynomial's variable is u / sqrt(1 + (u / SQUASH)²), so that it stays bounded."""


@inner
def _load_normals(points: Ints, key: int, stream: int, normal: Floats) -> None:
    shift = 0 if key == UNSHIFTED else random_bits(key, stream) & (2**SOBOL_BITS - 1)
    for j in range(len(points)):
        normal[j] = normal_quantile(((points[j] ^ shift) + 0.5) * 2.0**-SOBOL_BITS)


@kernel
def importance_nodes(
    sobol: Ints,
    key: int,
    first_row: int,
    shapes: Floats,
    nodes: Floats,
    log_weights: Floats,
    scratch: Floats,
) -> None:
    """Write antithetic pairs of `nodes` (rows by factors by nodes), and their weights for du.

    Each row shifts the points (factors by points) digitally at random, so that errors are
    independent between rows. `shapes` is rows by factors by a centre, a scale, a skew and a tail.
    """
    n_factors, half = sobol.shape
    constant = 0.5 * n_factors * math.log(2 * math.pi) - math.log(2 * half)
    normal, squares = scratch[0], scratch[1]
    for n in range(len(nodes)):
        ups, downs = log_weights[n], log_weights[n, half:]
        fill(log_weights[n], 1.0, 2 * half)
        fill(squares, 0.0, half)
        for k in range(n_factors):
            _load_normals(sobol[k], key, (first_row + n) * n_factors + k, normal)
            up, down = nodes[n, k], nodes[n, k, half:]
            centre, scale, skew, tail = shapes[n, k]
            for j in range(half):
                u = normal[j]
                square = u * u
                root = math.sqrt(1.0 + square * _KNEE**-2)
                odd = u * (scale + square * (tail + square * _FAR_TAIL))
                even = centre + skew * (2 * _KNEE**2 * (root - 1.0) - 0.9)  # 0.9 is its mean.
                slope = scale + square * (3 * tail + square * (5 * _FAR_TAIL))
                lean = 2 * skew * u / root
                up[j], down[j] = even + odd, even - odd
                ups[j] *= slope + lean
                downs[j] *= slope - lean
                squares[j] += square
        for j in range(half):
            ups[j] = log(ups[j]) + 0.5 * squares[j] + constant
        for j in range(half):
            downs[j] = log(downs[j]) + 0.5 * squares[j] + constant


@kernel
def polynomial_products(
    sobol: Ints, key: int, first_row: int, polynomials: Floats, products: Floats, normal: Floats
) -> None:
    """Multiply `products` (rows by nodes) by a polynomial in each normal coordinate of the same
    nodes. `polynomials` is rows by factors by rising powers."""
    n_factors, half = sobol.shape
    for n in range(len(products)):
        ups, downs = products[n], products[n, half:]
        for k in range(n_factors):
            _load_normals(sobol[k], key, (first_row + n) * n_factors + k, normal)
            c0, c1, c2, c3, c4, c5, c6 = polynomials[n, k]
            for j in range(half):
                t = normal[j] / math.sqrt(1.0 + normal[j] * normal[j] * SQUASH**-2)
                s = t * t
                even, odd = c0 + s * (c2 + s * (c4 + s * c6)), t * (c1 + s * (c3 + s * c5))
                ups[j] *= even + odd
                downs[j] *= even - odd
