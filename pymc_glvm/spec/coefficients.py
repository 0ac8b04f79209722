"""The coefficients of the items' predictors as arrays, so that work on them needs no loop."""

from collections.abc import Sequence
from itertools import groupby, takewhile
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.spec.parameters import Entry
from pymc_glvm.spec.terms import Term


class Coefficients(NamedTuple):
    at: Ints
    """Where each stands in the table."""
    predictor: Ints
    term: Ints
    """The place of each one's predictor and term in the next two."""
    predictors: list[tuple[int, str]]
    """The item and the parameter, for those that have terms."""
    terms: list[Term]
    spans: dict[tuple[int, str], tuple[int, int]]
    """The range in the table of each predictor, and of each item's cuts."""
    end: int

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        spans, at = {}, 0
        rows: list[int] = []
        predictors: list[tuple[int, str]] = []
        terms: dict[Term, int] = {}
        of_items = takewhile(attrgetter("of_item"), entries)
        for key, members in groupby(of_items, attrgetter("owner", "kind")):
            first = at
            for entry in members:
                if entry.term is not None:
                    rows += at, len(predictors), terms.setdefault(entry.term, len(terms))
                at += 1
            spans[key] = first, at
            if key[1] != "cut":
                predictors.append(key)
        places, predictor, term = np.array(rows, np.int64).reshape(-1, 3).T.copy()
        return cls(places, predictor, term, predictors, [*terms], spans, at)

    def totals(self, numbers: Floats) -> Floats:
        """By predictor, the sum of a number for each coefficient."""
        return np.bincount(self.predictor, numbers, len(self.predictors))
