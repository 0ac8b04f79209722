"""Nodes of a shared grid, picked by their posterior weights."""

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.jit import kernel
from pymc_glvm.kernels.lanes import LANES, load, total


@kernel
def pick_nodes(weights: Floats, uniforms: Floats, reached: Floats, picks: Ints) -> None:
    """Write the node that each number below 1 picks; both are respondents by draws.

    `weights` are respondents by whole lanes of nodes. `reached` is scratch, a number for each lane.
    """
    for n in range(len(weights)):
        own, mass = weights[n], 0.0
        for lane in range(len(reached)):
            mass += total(load(own, lane * LANES))
            reached[lane] = mass
        # Counting has no branches to mispredict, unlike a search.
        for draw in range(uniforms.shape[1]):
            mark, lane = uniforms[n, draw] * mass, 0
            for k in range(len(reached) - 1):
                lane += reached[k] <= mark
            node, below = lane * LANES, reached[lane - 1] if lane else 0.0
            for k in range(LANES - 1):
                below += own[lane * LANES + k]
                node += below <= mark
            picks[n, draw] = node
