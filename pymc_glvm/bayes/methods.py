"""The Bayesian methods of `Model`. Each imports its work late, because PyMC is slow to import."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from pymc_glvm.arrays import Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.encoding import local_answers
from pymc_glvm.spec.simulation import read_values
from pymc_glvm.spec.structure import Structure

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr


class Bayesian:
    structure: Structure

    def _require_data(self, action: str) -> Data:
        raise NotImplementedError

    def _respondents(self, action: str = "sample") -> Data:
        from pymc_glvm.graph.observed import respondents

        return respondents(self.structure, self._require_data(action))

    def to_pymc(
        self,
        params: Mapping[str, float] | pd.Series | None = None,
        *,
        priors: Mapping[str, Any] | None = None,
        marginalize: bool = False,
    ) -> "pm.Model":
        """An ordinary PyMC model, whose factors are the variable `z`.

        Parameters
        ----------
        params
            Values by label, as in `fit.params`. They become constants, and `z` alone is free.
        priors
            As for `sample`.
        marginalize
            Whether to integrate the factors out. The model then has no `z`, and a potential in
            place of the observed variables.
        """
        from pymc_glvm.graph.joint import graph_with_priors, joint_model

        structure, data = self.structure, self._respondents("observe")
        if params is not None:
            if priors or marginalize:
                raise ModelError("params= leaves only z free, so drop priors= and marginalize=.")
            return joint_model(structure, data, read_values(structure, params))
        if marginalize:
            from pymc_glvm.bayes.sampling import marginal_graph

            return marginal_graph(structure, data, priors)
        return graph_with_priors(structure, data, priors)

    def sample(
        self,
        draws: int = 1000,
        tune: int | None = None,
        chains: int | None = 4,
        random_seed: Seed = None,
        *,
        priors: Mapping[str, Any] | None = None,
        sampler: str = "auto",
        sweeps: int | None = None,
        scores: bool = False,
        log_likelihood: bool = False,
        **options: Any,
    ) -> "xr.DataTree":
        """Draw from the posterior. The draws are aligned, and have a variable for each label.

        Parameters
        ----------
        draws, tune, chains, random_seed, **options
            As for `pm.sample`. By default `tune` suits the sampler.
        priors
            By label or pattern: a distribution such as `pm.Normal.dist(0, 1)`, or a function that
            takes `dims` and builds a vector from PyMC variables, for a hierarchical prior.
        sampler
            `"gibbs"`, `"marginal"`, `"langevin"`, `"nuts"`, or `"auto"` for the one that suits the
            model and its priors. They all target the same posterior.
        sweeps
            The sweeps for each draw of `"gibbs"` and `"langevin"`. By default tuning chooses.
        scores
            Whether to keep draws of the factors, as `z`. They take far more memory than the rest.
        log_likelihood
            Whether to add each respondent's marginal log-likelihood, which `az.loo` needs.
        """
        from pymc_glvm.bayes.sampling import Request, sample

        request = Request(priors, sampler, sweeps, scores, log_likelihood)
        options |= {"draws": draws, "tune": tune, "chains": chains}
        return sample(self.structure, self._respondents(), request, random_seed, options)

    def align(self, idata: "xr.DataTree") -> "xr.DataTree":
        """Draws from `pm.sample` on `to_pymc()`, in the form and orientation that `sample` gives.

        If they include variables of your own, they are relabelled but not turned.
        """
        from pymc_glvm.bayes.alignment import align

        return align(self.structure, self._respondents(), idata)

    def rotate(
        self,
        idata: "xr.DataTree",
        method: str = "target",
        target: Any = None,
        oblique: bool | None = None,
    ) -> "xr.DataTree":
        """Rotate each draw, and its scores, to its own optimum. See `Fit.rotate`."""
        from pymc_glvm.bayes.alignment import rotate

        return rotate(self.structure, idata, method, target, oblique)

    def loadings(self, idata: "xr.DataTree", param: str = "mu") -> "xr.DataArray":
        """The loadings of one parameter, with dims `chain`, `draw`, `item` and `factor`."""
        from pymc_glvm.bayes.draws import loadings_array

        return loadings_array(self.structure, self._aligned(idata), param)

    def scores(
        self,
        idata: "xr.DataTree",
        data: Any = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Like `Fit.scores`, but averaged over the posterior of the parameters."""
        from pymc_glvm.bayes.derived import scores

        structure = self.structure
        own = data is None
        rows = (
            self._require_data("score") if own else local_answers(structure, data, "average scores")
        )
        return scores(structure, rows, self._aligned(idata), random_seed, progressbar)

    def compute_log_likelihood(
        self, idata: "xr.DataTree", progressbar: bool = True
    ) -> "xr.DataTree":
        """`idata` with each respondent's marginal log-likelihood, for `az.loo` and `az.compare`."""
        from pymc_glvm.bayes.derived import log_likelihood

        result = self._aligned(idata).copy()
        group = log_likelihood(self.structure, self._respondents(), result, progressbar)
        result["log_likelihood"] = group
        return result

    def sample_posterior_predictive(
        self,
        idata: "xr.DataTree",
        draws: int = 200,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> "xr.DataTree":
        """`idata` with about `draws` new sets of answers in `posterior_predictive`.

        Each has new factors, and the covariates and the present cells of the data.
        """
        from pymc_glvm.bayes.derived import posterior_predictive

        data = self._respondents()
        return posterior_predictive(self.structure, data, idata, draws, random_seed, progressbar)

    def sample_prior_predictive(
        self,
        draws: int = 200,
        random_seed: Seed = None,
        progressbar: bool = True,
        *,
        priors: Mapping[str, Any] | None = None,
    ) -> "xr.DataTree":
        """Parameters in `prior`, and the answers that they give in `prior_predictive`."""
        from pymc_glvm.bayes.derived import prior_predictive

        data = self._respondents()
        return prior_predictive(self.structure, data, draws, priors, random_seed, progressbar)

    def _aligned(self, idata: "xr.DataTree") -> "xr.DataTree":
        from pymc_glvm.bayes.draws import PARAMS, posterior_of

        return self.align(idata) if PARAMS in posterior_of(idata) else idata
