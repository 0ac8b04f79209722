"""The object that users build. It checks what they state and delegates the work."""

from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Seed
from pymc_glvm.bayes.methods import Bayesian
from pymc_glvm.errors import DataError, ModelError, whole_number
from pymc_glvm.estimation.driver import estimate
from pymc_glvm.families.base import Family
from pymc_glvm.progress import progress
from pymc_glvm.results.fit import Fit
from pymc_glvm.results.html import model_html
from pymc_glvm.results.predictions import covariate_columns
from pymc_glvm.spec import simulation
from pymc_glvm.spec.build import build_structure
from pymc_glvm.spec.checks import check_data
from pymc_glvm.spec.correlations import interior_correlations
from pymc_glvm.spec.data import Data, Partitioned
from pymc_glvm.spec.describe import model_text
from pymc_glvm.spec.encoding import encode, encode_covariates, local
from pymc_glvm.spec.penalties import Penalty
from pymc_glvm.spec.structure import Weighting
from pymc_glvm.spec.tables import Table, as_table


class Model(Bayesian):
    """A latent variable model in which any parameter of any item can depend on the factors.

    Parameters
    ----------
    data
        One row a respondent: a pandas, polars or Dask frame, an xarray object or an array; or one
        row an answer, as `Long(frame)`. Columns that nothing names are ignored. None, or
        covariates alone, gives a model that only simulates.
    *families
        Such as `Bernoulli(answers)` and `SkewNormal(times, sigma=".")`.
    factors
        A number of exploratory factors, or a dict from each confirmatory factor to its items.
    fixed
        Values by label, on the link scale, as in `{"corr[ability, speed]": 0}`.
    equal
        Groups of parameters that share one value. Each is a pattern such as `"mu[*, speed]"`, or a
        list of labels and patterns.
    anchors
        The items that identify exploratory factors: the first loads only on `F1`, the second on
        `F1` and `F2`, and so on. By default they are chosen from the data.
    latent
        A formula's right-hand side, on which every factor is regressed.
    groups
        A column. Each group after the first gets its own factor means and sds.
    weights
        A column of frequency weights: a row counts as that many identical rows.
    sampling_weights, clusters
        Columns of a survey design. Either makes the standard errors sandwich estimates.
    """

    @progress("Reading the data", delay=2)
    def __init__(
        self,
        data: Any,
        *families: Family,
        factors: int | Mapping[str, Iterable[Hashable]] = 1,
        fixed: Mapping[str, float] | None = None,
        equal: Iterable[str | Iterable[str]] | None = None,
        anchors: Iterable[Hashable] | None = None,
        latent: str | None = None,
        groups: Hashable | None = None,
        weights: Hashable | None = None,
        sampling_weights: Hashable | None = None,
        clusters: Hashable | None = None,
    ) -> None:
        frame = None if data is None else as_table(data)
        self.structure = build_structure(
            frame,
            families,
            factors,
            fixed=fixed,
            equal=equal,
            anchors=anchors,
            latent=latent,
            groups=groups,
            weighting=Weighting.from_columns(weights, sampling_weights, clusters),
        )
        interior_correlations(self.structure)
        self.data: Data | Partitioned | None = None
        self._covariates: pd.DataFrame | None = None
        if frame is not None:
            self._covariates = self._covariate_columns(frame)
            if any(item.column in frame.item_columns for item in self.structure.items):
                self.data = encode(self.structure, frame)
                check_data(self.structure, self.data)
                if centres := tuple(self.data.x_means.tolist()):
                    self.structure = replace(self.structure, centres=centres)

    @property
    def labels(self) -> list[str]:
        """The labels of all parameters, as `fixed`, `equal` and `simulate` take them."""
        table = self.structure.table
        return [table.labels[at] for at in np.flatnonzero(~table.structural)]

    def fit(
        self,
        method: str = "auto",
        random_seed: Seed = None,
        progressbar: bool = True,
        *,
        max_iter: int | None = None,
        starts: int | None = None,
        executor: Executor | None = None,
        penalty: Penalty | None = None,
        draws: int | None = None,
        burn: int | None = None,
        thin: int | None = None,
        step: Any = None,
        accelerate: bool | None = None,
        rao_blackwell: str | bool | None = None,
    ) -> Fit:
        """Maximise the marginal likelihood.

        Parameters
        ----------
        method
            `"quadrature"`, `"mmcem"` (Monte Carlo EM with draws for each respondent), `"mcem"`
            (with draws for each distinct response pattern), or `"auto"` for the faster of the
            first two. The options from `draws` on belong to Monte Carlo EM, and imply it.
        random_seed
            The same seed gives the same fit, whatever the number of threads.
        progressbar
            Whether to show progress.
        max_iter
            The most iterations. A fit that reaches it has `converged` false.
        starts
            How many starting points to try. By default one, or several where local maxima are
            likely or the first runs into a boundary.
        executor
            Runs the independent refits, such as further starts.
        penalty
            `MCP(...)` or `AdaptiveLasso(...)`, to set some loadings to exactly zero.
        draws, burn, thin
            Each E-step discards `burn` sweeps and then keeps `draws`, one every `thin` sweeps. By
            default the draws adapt, and the warm chains need no burn-in or thinning.
        step
            `MengSchillingGibbs` or `LatentLangevin`; by default the first, where it applies.
        accelerate
            False gives plain EM steps, without parameter expansion or extrapolation.
        rao_blackwell
            For binary probit items, what the E-step integrates out exactly: the latent
            `"responses"` (the default), the `"factors"`, or nothing (False).
        """
        data = self._answers("fit")
        arguments = method, random_seed, progressbar, max_iter
        options: dict[str, Any] = {
            "starts": starts,
            "executor": executor,
            "draws": draws,
            "burn": burn,
            "thin": thin,
            "step": step,
            "accelerate": accelerate,
            "rao_blackwell": rao_blackwell,
        }
        if penalty is not None:
            from pymc_glvm.results.penalised import penalised_fit

            return penalised_fit(self.structure, data, penalty, *arguments, **options)
        found = estimate(self.structure, data, *arguments, **options)
        return Fit.from_estimate(self.structure, data, found)

    @progress("Simulating", delay=2)
    def simulate(
        self,
        params: Mapping[str, float] | pd.Series,
        n: int | None = None,
        data: Any = None,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Draw complete answers, in the original coding, beside the covariates that were used.

        Parameters
        ----------
        params
            A value for each label, as in `fit.params`. Patterns with `*` set many at once, a label
            overrides a pattern, and fixed parameters may be left out.
        n
            The number of respondents; by default as many as `data` has rows. If the two differ,
            covariates are drawn from the rows with replacement. The model's own rows count by
            their weights.
        data
            Where the covariates come from; by default the model's own data.
        """
        structure, rng = self.structure, np.random.default_rng(random_seed)
        values = simulation.read_values(structure, params)
        n = None if n is None else whole_number("n", n)
        frame = self._covariates if data is None else self._covariate_columns(as_table(data))
        if frame is None and (data is not None or self.data is not None):
            if n is None or structure.covariates:
                raise DataError(
                    "Cannot simulate for the rows of a Dask frame. Pass n=, or for a model with "
                    "covariates a frame in this process as data=."
                )
        elif frame is None and n is None:
            raise ModelError("A model without data needs n=, or data= with its covariates.")
        frame = pd.DataFrame(index=pd.RangeIndex(n or 0)) if frame is None else frame
        own = self.data if data is None and structure.weighting.column is not None else None
        weights = own.weights if isinstance(own, Data) else None
        frame = simulation.respondents(structure, frame, weights, n, rng)
        rows = encode_covariates(structure, Table(frame))
        z = simulation.draw_factors(structure, values, rows, rng)
        y = simulation.draw_answers(structure, values, z, rows.x, rng)
        return pd.concat([simulation.decoded(structure, y, frame.index), frame], axis=1)

    def _covariate_columns(self, table: Table) -> pd.DataFrame | None:
        used = covariate_columns(self.structure)
        return table.subset(lambda column: str(column) in used)

    def _require_data(self, action: str) -> Data:
        return local(self._answers(action), "use PyMC")

    def _answers(self, action: str) -> Data | Partitioned:
        if self.data is None:
            raise DataError(
                f"This model has no answers to {action}. Build it on a frame with its items."
            )
        return self.data

    def __repr__(self) -> str:
        return model_text(self.structure, self.data)

    def _repr_html_(self) -> str:
        return model_html(self.structure, self.data)
