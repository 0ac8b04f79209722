"""How a fit came about."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError
from pymc_glvm.spec.structure import Structure


@dataclass(frozen=True)
class Record:
    """How a fit came about."""

    method: str
    converged: bool
    message: str
    """Why the engine stopped."""
    iterations: int
    random_seed: int
    """Passing it back to `fit` repeats the result."""
    settings: dict[str, Any]
    anchors: tuple[str, ...] = ()
    """The items whose zero loadings identify an exploratory model."""
    problems: tuple[str, ...] = ()
    """Sentences that name degenerate or undetermined estimates."""
    rotation: str | None = None
    """The criterion by which the factors were rotated."""
    penalty: dict[str, Any] | None = None
    """What a penalised fit used and chose, as plain data."""

    def reflected(self, labels: list[str], signs: Floats) -> Self:
        """With the coefficients along a penalty's path multiplied by their labels' signs."""
        if self.penalty is None:
            return self
        path = self.penalty["path"].copy()
        turned = path.columns.intersection([*compress(labels, signs < 0)])
        path[turned] = 0.0 - path[turned]
        return replace(self, penalty=self.penalty | {"path": path})


@dataclass(frozen=True)
class Withheld:
    """What a fit still knows of data that were left out of its file."""

    n_obs: int
    fingerprint: str


def refuse_survey(structure: Structure, statistic: str) -> None:
    """Refuse a statistic that takes the respondents for a simple random sample, if they are not."""
    if structure.weighting.is_survey:
        raise ModelError(
            f"{statistic} is not valid with sampling weights or clusters, where the sum that is "
            "maximised is not a log-likelihood. Judge parameters by the standard errors in "
            "fit.summary(), which allow for the design."
        )
