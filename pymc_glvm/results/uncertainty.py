"""A fit's log-likelihood and covariance: as stored, or carried over to other factors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.loglik import Loglik
from pymc_glvm.parallel import serial_blas
from pymc_glvm.results.rotation import Solution


class Uncertainty(Protocol):
    """The costly results, which may be computed on first use."""

    @property
    def loglik(self) -> Loglik: ...

    @property
    def covariance(self) -> Floats: ...


@dataclass(frozen=True)
class Stored:
    loglik: Loglik
    covariance: Floats


@dataclass(frozen=True)
class _Restated:
    """In other factors, which leave the likelihood as it was."""

    base: Uncertainty

    @property
    def loglik(self) -> Loglik:
        return self.base.loglik


@dataclass(frozen=True)
class Reflected(_Restated):
    signs: Floats

    @cached_property
    def covariance(self) -> Floats:
        return self.base.covariance * self.signs * self.signs[:, None]


@dataclass(frozen=True)
class Rotated(_Restated):
    solution: Solution

    @cached_property
    def covariance(self) -> Floats:
        push, before = self.solution.push, self.base.covariance
        # An undetermined estimate spoils those that depend on it, and no others.
        lost = np.flatnonzero(np.isnan(np.diag(before)))
        with serial_blas():
            after = push(push(np.nan_to_num(before)).T)
            spoilt = push(1.0 * (lost[:, None] == np.arange(len(before)))).any(axis=0)
        after[spoilt, :] = after[:, spoilt] = np.nan
        return (after + after.T) / 2
