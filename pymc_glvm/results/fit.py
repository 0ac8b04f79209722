"""The result of maximum likelihood."""

import math
import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Bools, Floats
from pymc_glvm.errors import DataError, ModelError, listing, suggest
from pymc_glvm.estimation.job import Estimate
from pymc_glvm.progress import progress
from pymc_glvm.results import html, report
from pymc_glvm.results.analysis import Analysis
from pymc_glvm.results.loadings import communalities, loading_table
from pymc_glvm.results.record import Record, Withheld, refuse_survey
from pymc_glvm.results.rotation import Rotation, Solution
from pymc_glvm.results.scores import factor_scores
from pymc_glvm.results.summary import summary_table
from pymc_glvm.results.trace import Trace
from pymc_glvm.results.uncertainty import Reflected, Rotated, Stored, Uncertainty
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.data import Data, Partitioned
from pymc_glvm.spec.encoding import encode_answers, local
from pymc_glvm.spec.fingerprint import fingerprint
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.tables import as_table

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Analysis):
    """A model's maximum-likelihood estimates, as `Model.fit` returns them."""

    structure: Structure
    data: Data | Partitioned | None
    """None in a fit that was saved without them."""
    values: Floats
    """A number for every entry of the structure's table."""
    shown: Bools
    """The entries other than structural zeros."""
    n_params: int
    """The number of free parameters."""
    record: Record
    uncertainty: Uncertainty
    mc_errors: Floats | None
    progress: Trace
    origin: Self | None = None
    """The fit of which this one is a rotation."""
    withheld: Withheld | None = None

    @classmethod
    def from_estimate(
        cls, structure: Structure, data: Data | Partitioned, estimate: Estimate
    ) -> Self:
        outcome, inference, mixing = estimate.outcome, estimate.inference, estimate.mixing
        history, table = outcome.history, inference.problem.table
        trace = Trace(
            np.reshape(history.values, (len(history), len(table))),
            {"stage": np.array(history.stage, dtype=str), **history.columns},
            *(() if mixing is None else mixing[:3]),
        )
        record = Record(
            estimate.method,
            outcome.converged,
            outcome.message,
            len(history),
            inference.seed,
            outcome.settings,
            estimate.anchors,
            outcome.problems,
        )
        fit = cls(
            structure,
            data,
            outcome.values,
            ~table.structural,
            table.n_free,
            record,
            inference,
            outcome.mc_errors,
            trace,
        )
        if isinstance(data, Partitioned):  # The cluster may be gone when these are wanted.
            fit = replace(fit, withheld=Withheld(fit.n_obs, fit.fingerprint))
        return fit._reflected(symmetry.orientation(structure, outcome.values))

    def require_data(self, action: str) -> Data:
        """The encoded answers in this process, or an error saying that `action` needs them."""
        return local(self._answers(action), action)

    @property
    def local_data(self) -> Data | None:
        return self.data if isinstance(self.data, Data) else None

    def _answers(self, action: str) -> Data | Partitioned:
        if self.data is None:
            raise DataError(
                "This fit was saved without its data (with include_data=False, or from a cluster), "
                f"so it cannot {action} for its own respondents. Pass data, or load a file that "
                "was saved with them."
            )
        return self.data

    @property
    def method(self) -> str:
        """The engine that ran: `"quadrature"`, `"mmcem"` or `"mcem"`."""
        return self.record.method

    @property
    def converged(self) -> bool:
        """Whether the engine met its stopping rule. If not, `record.message` says why."""
        return self.record.converged

    @property
    def n_obs(self) -> int:
        """The number of respondents with at least one answer."""
        return self.withheld.n_obs if self.withheld else round(self._answers("count").n_obs)

    @property
    def loglik(self) -> float:
        """The marginal log-likelihood."""
        return self.uncertainty.loglik.value

    @property
    def loglik_se(self) -> float:
        """The integration error of `loglik`."""
        return self.uncertainty.loglik.se

    @property
    def aic(self) -> float:
        """Akaike's information criterion. A survey design has none."""
        refuse_survey(self.structure, "AIC")
        return -2 * self.loglik + 2 * self.n_params

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. A survey design has none."""
        refuse_survey(self.structure, "BIC")
        return -2 * self.loglik + math.log(self.n_obs) * self.n_params

    @cached_property
    def fingerprint(self) -> str:
        """Equal for fits whose likelihoods can be compared."""
        if self.withheld:
            return self.withheld.fingerprint
        return fingerprint(self.structure, self._answers("compare"))

    @property
    def categories(self) -> dict[Hashable, tuple[Any, ...]]:
        """Each binary or ordinal item's values, lowest first. A binary item's last counts as 1."""
        return {item.column: item.categories for item in self.structure.items if item.categories}

    @property
    def penalty_path(self) -> pd.DataFrame:
        """For each strength that a penalised fit tried: its criteria and penalised coefficients."""
        if self.record.penalty is None:
            raise ModelError("This fit is not penalised, so it has no path of penalties.")
        return self.record.penalty["path"].copy()

    @property
    def _labels(self) -> pd.Index:
        return pd.Index(self.structure.table.labels, name="label")[self.shown]

    @property
    def params(self) -> pd.Series:
        """The estimates by label, fixed and tied ones included, structural zeros left out."""
        return pd.Series(self.values[self.shown], self._labels, name="estimate")

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of `params`, from the observed information."""
        matrix = self.uncertainty.covariance[np.ix_(self.shown, self.shown)]
        return pd.DataFrame(matrix, self._labels, self._labels)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """`estimate`, `se`, `lower` and `upper` by label, and `mcse` after a Monte Carlo fit.

        A fixed parameter has an `se` of 0. Intervals for correlations are built on Fisher's z
        scale and those for factor sds on the log scale, so they stay within bounds.
        """
        return summary_table(self, level)

    def loadings(self, param: str = "mu", standardized: bool = False) -> pd.DataFrame:
        """Items by factors: the loadings of one parameter, for the items that have it.

        Standardised `mu` loadings are divided by the sd of the item's response on the scale of its
        predictor. They are NaN for an item that is not linear in the factors.
        """
        return loading_table(self.structure, self.values, param, standardized)

    @property
    def communalities(self) -> pd.Series:
        """The share of each item's variance, on the scale of `mu`, that the factors explain."""
        return communalities(self.structure, self.values)

    @property
    def factor_corr(self) -> pd.DataFrame:
        """Factors by factors: their correlations."""
        factors = pd.Index(self.structure.factors, name="factor")
        return pd.DataFrame(self.structure.correlation(self.values), factors, factors)

    def scores(self, data: Any = None) -> pd.DataFrame:
        """The factors' posterior means in `<factor>` and sds in `<factor>_sd`, on the data's index.

        New `data` are matched to the items by column name; items that they lack count as missing.
        A Dask frame's scores are a Dask frame.
        """
        if data is None:
            return self._own_scores.copy()
        rows = encode_answers(self.structure, as_table(data))
        return factor_scores(self.structure, self.values, rows, self.record.random_seed)

    @cached_property
    def _own_scores(self) -> pd.DataFrame:
        data = self._answers("compute scores")
        return factor_scores(self.structure, self.values, data, self.record.random_seed)

    @cached_property
    def trace(self) -> "xr.DataTree":
        """The iterations in `history` and, after a Monte Carlo fit, E-step chains at the estimates
        in `posterior`, with their `sample_stats`."""
        return self.progress.to_datatree(self.structure, self.shown)

    @property
    def unrotated(self) -> Self:
        """The fit before any rotation."""
        return self.origin or self

    def rotate(
        self, method: str = "target", *, target: Any = None, oblique: bool | None = None
    ) -> Self:
        """An exploratory fit with its factors, and everything that depends on them, rotated.

        Parameters
        ----------
        method
            `"varimax"` or `"quartimax"`, which keep the factors uncorrelated, or `"oblimin"`,
            `"promax"` or `"geomin"`. Leave it out to rotate to a target.
        target
            Items by factors: the standardised loadings to approach, with NaN for open cells.
        oblique
            False keeps the factors uncorrelated in a rotation to a target.
        """
        if self.record.penalty is not None:
            raise ModelError("A penalty pins the factors. Rotate an unpenalised fit instead.")
        rotation, base = Rotation(self.structure, method, target, oblique), self.unrotated
        if self.structure.n_factors == 1:
            return self
        solution = Solution(rotation, base.values)
        return replace(
            base,
            values=solution.values,
            shown=rotation.shown,
            record=replace(base.record, rotation=method),
            uncertainty=Rotated(base.uncertainty, solution),
            mc_errors=None if base.mc_errors is None else solution.push(base.mc_errors),
            progress=base.progress.rotated(rotation, solution.matrix),
            origin=base,
        )

    def reflect(self, *factors: str) -> Self:
        """The same fit, with these factors pointing the other way."""
        names = self.structure.factors
        for factor in factors:
            if factor not in names:
                raise ModelError(f"The model has no factor {factor!r}.{suggest(factor, names)}")
        signs = np.where(np.isin(names, factors), -1.0, 1.0)
        table = self.structure.table
        generic = table.generic_values
        if not table.allows(generic * symmetry.entry_signs(self.structure, signs)):
            raise ModelError(
                f"{listing(factors)} cannot be reversed: a constraint or spline sets its sign."
            )
        return self._reflected(signs)

    def _reflected(self, factor_signs: Floats) -> Self:
        signs = symmetry.entry_signs(self.structure, factor_signs)
        return replace(
            self,
            values=self.values * signs + 0.0,  # Adding zero turns -0.0 into 0.0.
            record=self.record.reflected(self.structure.table.labels, signs),
            uncertainty=Reflected(self.uncertainty, signs),
            mc_errors=None if self.mc_errors is None else self.mc_errors * signs,
            progress=self.progress.reflected(factor_signs, signs),
        )

    def save(self, path: str | os.PathLike[str], include_data: bool = True) -> None:
        """Write one netCDF file for `load`, replacing any that is there.

        `include_data=False` leaves out everything about single respondents. So does a fit to a
        Dask frame, whose rows stay on the cluster.
        """
        from pymc_glvm.results.storage import save

        with progress("Saving", delay=2):
            save(self, path, include_data)

    def _settled(self, include_data: bool) -> Self:
        """With its costly results computed, and without the engine that computed them."""
        fit = replace(
            self, uncertainty=Stored(self.uncertainty.loglik, self.uncertainty.covariance)
        )
        if include_data and not isinstance(self.data, Partitioned):
            return fit
        history = Trace(self.progress.iterates, self.progress.columns)
        withheld = Withheld(self.n_obs, self.fingerprint)
        return replace(fit, data=None, progress=history, withheld=withheld)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self._settled(False) if isinstance(self.data, Partitioned) else self)

    def _repr_html_(self) -> str:
        return html.fit_html(self)

    def __repr__(self) -> str:
        return report.fit_report(self)
