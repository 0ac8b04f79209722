"""Enough of many respondents to give a check's moments."""

from dataclasses import replace

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.spec.data import Data

_ROWS = 16_000
_RARE_ROWS = 2000
"""How many are kept of those who give an item another answer than its most common one."""


def subsample(data: Data, rng: np.random.Generator) -> tuple[Data, Floats]:
    """Some rows, weighted to stand for all, and the chance that each had."""
    if len(data) <= _ROWS:
        return data, np.ones(len(data))
    rates = np.full(len(data), least := _ROWS / data.weights.sum())
    for i, margin in enumerate(data.margins):
        if not len(margin.weights):
            continue
        mode = margin.weights.argmax()
        common, others = margin.weights[mode], margin.uncommon
        if least * min(common, others) < _RARE_ROWS:
            rows, y = data.y.of_item(i)
            sizes = np.where(y == margin.values[mode], common, others)
            rates[rows] = np.maximum(rates[rows], _RARE_ROWS / np.maximum(sizes, 1))
    chances = np.minimum(rates * data.weights, 1)
    if chances.mean() > 0.7:  # Two passes would cost more than this saves.
        return data, np.ones(len(data))
    kept = np.flatnonzero(rng.random(len(data)) < chances)
    return replace(data.take(kept), weights=data.weights[kept] / chances[kept]), chances[kept]
