"""Compare fits to the same data."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import chdtrc

from pymc_glvm.errors import ModelError, warn
from pymc_glvm.results import nesting
from pymc_glvm.results.fit import Fit
from pymc_glvm.results.record import refuse_survey
from pymc_glvm.spec.fingerprint import PARTITIONED


class LikelihoodRatioTest(NamedTuple):
    """The result of `lr_test`."""

    statistic: float
    df: int
    pvalue: float
    statistic_se: float
    """The integration error of `statistic`."""
    caveats: tuple[str, ...] = ()
    """The reasons, if any, why the chi-square reference behind `pvalue` does not hold."""


def compare(fits: Mapping[Any, Fit]) -> pd.DataFrame:
    """A table of information criteria, with a row for each fit in the order given.

    `delta_aic` and `delta_bic` are distances from the best fit, and `loglik_se` is the
    integration error of `loglik`; the criteria carry twice that error.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ModelError("compare takes a dict from names to fits, as in {'small': fit, ...}.")
    _check_comparable(fits, "An information criterion")
    columns = ("n_params", "loglik", "loglik_se", "aic", "bic")
    table = pd.DataFrame(
        {c: [getattr(fit, c) for fit in fits.values()] for c in columns}, list(fits)
    )
    return table.assign(
        delta_aic=table["aic"] - table["aic"].min(),
        delta_bic=table["bic"] - table["bic"].min(),
        converged=[fit.converged for fit in fits.values()],
    )


def lr_test(small: Fit, large: Fit) -> LikelihoodRatioTest:
    """The likelihood-ratio test of `small` against `large`, in which it must be nested.

    Where the chi-square reference does not hold, it warns and gives the reasons in `caveats`.
    """
    _check_comparable({"small": small, "large": large}, "A likelihood-ratio test")
    if small.record.penalty is not None or large.record.penalty is not None:
        raise ModelError(
            "A penalised fit chose its parameters from these data, so a likelihood-ratio test of "
            "it is not valid. Use compare, or test the chosen model on new data."
        )
    df = large.n_params - small.n_params
    if df <= 0:
        raise ModelError(
            f"The first fit must have fewer parameters, but it has {small.n_params} and the second "
            f"{large.n_params}. Swap them or, if neither is nested in the other, use compare."
        )
    statistic = 2 * (large.loglik - small.loglik)
    error = 2 * math.hypot(small.loglik_se, large.loglik_se)
    caveats = tuple(dict.fromkeys(_caveats(small, large, statistic + 4 * error)))
    if caveats:
        warn(" ".join(["The chi-square reference may not hold.", *caveats]), UserWarning)
    pvalue = float(chdtrc(df, max(statistic, 0.0)))
    return LikelihoodRatioTest(statistic, df, pvalue, error, caveats)


def _caveats(small: Fit, large: Fit, highest_statistic: float) -> Iterator[str]:
    yield from nesting.doubts(small.structure, large.structure, small.local_data, large.local_data)
    for name, fit in (("first", small), ("second", large)):
        if not fit.converged:
            yield f"The {name} fit did not converge, so its log-likelihood is not the maximum."
        if fit.record.problems:
            problems = " ".join(fit.record.problems)
            yield f"The {name} fit has estimates on a boundary or undetermined: {problems}"
    if highest_statistic < -0.05:
        yield (
            "The second fit has the lower log-likelihood, so it stopped short of its maximum or "
            "does not contain the first."
        )


def _check_comparable(fits: Mapping[Any, Fit], statistic: str) -> None:
    first = next(iter(fits))
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise ModelError(f"{name!r} is a {type(fit).__name__}, not a Fit. Call model.fit().")
        refuse_survey(fit.structure, statistic)
        if len(prints := {fit.fingerprint, fits[first].fingerprint}) > 1:
            if any(own.startswith(PARTITIONED) for own in prints):
                raise ModelError(
                    f"{first!r} and {name!r} cannot be compared: fits on a cluster must be to the "
                    "same answers in the same partitions, and agree on which items are discrete."
                )
            raise ModelError(
                f"{first!r} and {name!r} were fitted to different data, or one treats an item as "
                "discrete and the other as continuous, so their likelihoods cannot be compared."
            )
