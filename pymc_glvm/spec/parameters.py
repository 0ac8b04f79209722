"""The parameter table: every coefficient's label, and how constraints map them to free ones.

`values` always means one number for each entry of the table, and `theta` one for each free
parameter.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_glvm.arrays import Bools, Floats, Ints
from pymc_glvm.errors import ModelError, listing, suggest
from pymc_glvm.spec.terms import Term


class Entry(NamedTuple):
    """One coefficient, labelled `kind[row, column]`.

    | kind | `owner` | `term` or `position` |
    | --- | --- | --- |
    | a family's parameter | item | the term |
    | `cut` | item | the category below the cut |
    | `corr` | factor | the later factor |
    | `latent` | factor | the covariate term |
    | `mean` | factor | the group's dummy, and the group |
    | `sd` | factor | the group |
    """

    kind: str
    row: str
    column: str
    owner: int
    term: Term | None = None
    position: int = -1

    @property
    def label(self) -> str:
        return f"{self.kind}[{self.row}, {self.column}]"

    @property
    def of_item(self) -> bool:
        return self.kind not in FACTOR_KINDS


FACTOR_KINDS = ("corr", "latent", "mean", "sd")
_ZERO = np.zeros(1)


def _squeeze(label: str) -> str:
    return "".join(label.split())


@dataclass(frozen=True, eq=False)
class ParameterTable:
    entries: tuple[Entry, ...]
    free: Ints
    """Each entry's place in `theta`, or -1 if it is constant."""
    constants: Floats
    structural: Bools
    """Zeros that identify an exploratory model. Users do not see them."""

    @classmethod
    def unconstrained(cls, entries: Iterable[Entry]) -> Self:
        entries = tuple(entries)
        n = len(entries)
        return cls(entries, np.arange(n), np.zeros(n), np.zeros(n, dtype=bool))

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def labels(self) -> list[str]:
        return [entry.label for entry in self.entries]

    @cached_property
    def n_free(self) -> int:
        return int(self.free.max(initial=-1)) + 1

    @cached_property
    def representatives(self) -> Ints:
        """The first entry of each free parameter."""
        places, first = np.unique(self.free, return_index=True)
        return first[places >= 0]

    @cached_property
    def free_labels(self) -> list[str]:
        return [self.labels[at] for at in self.representatives]

    @cached_property
    def tied(self) -> Bools:
        sizes = np.bincount(self.free + 1)
        return (self.free >= 0) & (sizes[self.free + 1] > 1)

    def of_kind(self, kind: str) -> Ints:
        return np.array(self._by_kind.get(kind, ()), dtype=int)

    @cached_property
    def _by_kind(self) -> dict[str, Ints]:
        found = defaultdict(list)
        for at, entry in enumerate(self.entries):
            found[entry.kind].append(at)
        return {kind: np.array(positions) for kind, positions in found.items()}

    def expand(self, theta: Floats) -> Floats:
        return np.where(self.free >= 0, np.concatenate([theta, _ZERO])[self.free], self.constants)

    @property
    def generic_values(self) -> Floats:
        """Values that meet the constraints and are otherwise all different, to test symmetries."""
        return self.expand(np.arange(1.0, self.n_free + 1))

    def reduce(self, values: Floats) -> Floats:
        """The free parameters nearest to `values`: tied entries are averaged."""
        totals = np.bincount(self.free + 1, values)
        return totals[1:] / np.bincount(self.free + 1)[1:]

    def allows(self, values: Floats) -> bool:
        """Whether `values` meet the constraints."""
        return bool((abs(self.expand(self.reduce(values)) - values) <= 1e-9 * abs(values)).all())

    @cached_property
    def _by_pattern(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        # Names may hold commas and brackets, so patterns are looked up and never parsed.
        exact, loose = defaultdict(list), defaultdict(list)
        for at, entry in enumerate(self.entries):
            pairs = [(entry.row, entry.column)]
            if entry.kind == "corr":
                pairs.append((entry.column, entry.row))
            for row, column in pairs:
                for a, b in ((row, column), (row, "*"), ("*", column), ("*", "*")):
                    exact[f"{entry.kind}[{a}, {b}]"].append(at)
                    loose[_squeeze(f"{entry.kind}[{a},{b}]")].append(at)
        return exact, loose

    def match(self, pattern: str) -> list[int]:
        """The entries that a label names. `*` stands for a whole item or term name."""
        exact, loose = self._by_pattern
        found = exact.get(pattern) or loose.get(_squeeze(str(pattern)), [])
        if matches := [at for at in dict.fromkeys(found) if not self.structural[at]]:
            return matches
        visible = [
            label for label, zero in zip(self.labels, self.structural, strict=True) if not zero
        ]
        hint = suggest(pattern, visible) or f" The labels are {listing(visible)}."
        if found:
            hint = " It is zero in an exploratory model; name the factors' items in a dict instead."
        raise ModelError(f"The model has no parameter {pattern!r}.{hint}")

    def with_zeros(self, entries: Sequence[int] | Ints, structural: bool = True) -> Self:
        """This table with some more entries, and those tied to them, held at zero."""
        is_held = np.zeros(self.n_free + 1, dtype=bool)
        is_held[self.free[list(entries)]] = True
        zero = is_held[self.free] & (self.free >= 0)
        free, hidden = _renumbered(np.where(zero, -1, self.free)), zero & structural
        return type(self)(self.entries, free, self.constants, self.structural | hidden)

    def constrained(self, fixed: Mapping[str, float], equal: Iterable[str | Iterable[str]]) -> Self:
        """This table under a user's `fixed` and `equal`."""
        if not fixed and not equal:
            return self
        group = self.free.copy()
        for patterns in equal:
            patterns = [patterns] if isinstance(patterns, str) else list(patterns)
            members = sorted({at for pattern in patterns for at in self.match(pattern)})
            if len(members) < 2:
                raise ModelError(
                    f"equal needs at least two parameters in each group, but {listing(patterns)} "
                    "names one. Use a * or a nested list: equal=[['mu[a, F1]', 'mu[b, F1]']]."
                )
            group[np.isin(group, group[members])] = group[members[0]]
        held: dict[int, tuple[float, str]] = {}
        for pattern, value in fixed.items():
            value = finite_number(pattern, value)
            for at in self.match(pattern):
                earlier, source = held.setdefault(int(group[at]), (value, pattern))
                if earlier != value:
                    raise ModelError(
                        f"The constraints clash on {self.labels[at]}: {source!r} holds it at "
                        f"{earlier} and {pattern!r} at {value}. Drop one of them."
                    )
        constants = self.constants.copy()
        for member, (value, _) in held.items():
            constants[group == member] = value
        free = _renumbered(np.where(np.isin(group, list(held)), -1, group))
        return replace(self, free=free, constants=constants)


def _renumbered(group: Ints) -> Ints:
    """Each number's rank among those that occur, with -1 kept."""
    is_used = np.bincount(group + 1) > 0
    is_used[:1] = False
    return is_used.cumsum()[group + 1] - 1


def finite_number(label: str, value: Any) -> float:
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ModelError(f"The value of {label} must be a finite number, not {value!r}.")
    return float(value)
