"""Residuals and scores."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv, ndtri

from pymc_glvm.arrays import Floats, Seed
from pymc_glvm.errors import DataError
from pymc_glvm.families import coding
from pymc_glvm.families.base import as_names
from pymc_glvm.plots.canvas import (
    GREY,
    Options,
    category_ticks,
    check_fit,
    item_panels,
    legend,
    note,
    panels,
    plot,
    text,
)
from pymc_glvm.plots.layout import CROWD
from pymc_glvm.results.posteriors import respondents
from pymc_glvm.results.predictions import find_factor
from pymc_glvm.results.reference import check_generator, representatives
from pymc_glvm.results.residuals import residual_table
from pymc_glvm.results.scores import factor_scores

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_ANSWERS = 2_000, 50_000, 500_000
_MOST_BOXES = 12
_BEYOND = 1.1
"""The band's ends lie less far than this from the line, given 20 answers or more."""


@plot
def plot_residuals(
    fit: "Fit", items: Any = None, *, random_seed: Seed = None, figure_kwargs: Options = None
) -> Figure:
    """Normal QQ plots of the items' quantile residuals, with a pointwise 95% band.

    Under a survey design the quantiles are weighted and there is no band. Of large data it shows a
    random sample, and says so: as many respondents as give 500,000 answers to all of the model's
    items, but from 2,000 to 50,000.
    """
    check_fit(fit)
    data, rng = fit.require_data("plot residuals"), check_generator(fit, random_seed)
    is_survey = fit.structure.weighting.is_survey
    figure, axes = item_panels(fit.structure, items, figure_kwargs)
    is_shown = np.zeros(len(data), bool)
    for i in axes:
        is_shown[data.y.of_item(i)[0]] = True
    rows = np.flatnonzero(is_shown & data.answered)
    everyone = len(rows) if is_survey else round(data.weights[rows].sum())
    affordable = _SAMPLED_ANSWERS / np.average(data.y.counts[rows], weights=data.weights[rows])
    n = min(everyone, round(np.clip(affordable, _FEWEST_SAMPLED, _MOST_SAMPLED)))
    if is_survey:
        data = data.take(rng.permutation(rows)[:n])
    else:  # Everyone that a frequency weight stands for gets their own draw.
        data = data.take(rows[representatives(data.weights[rows], n, rng)]).unweighted()
    if n < everyone:
        note(figure, f"A random sample of {n:,} of the {everyone:,} who answered.")
    for ax, found in zip(axes.values(), residual_table(fit, data, list(axes), rng), strict=True):
        n = int((~np.isnan(found)).sum())
        order = np.argsort(found)[:n]
        weights = data.weights[order]
        expected = ndtri((np.cumsum(weights) - weights / 2) / weights.sum())
        # The tails keep every point; the middle is too dense to need them.
        shown, knots = (np.unique(np.floor(expected * k), return_index=True)[1] for k in (150, 15))
        ax.plot(expected[shown], found[order][shown], ".", markersize=3.5, zorder=3)
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        if not is_survey:
            knots = np.append(knots, shown[-1:])
            low, high = ndtri(betaincinv(knots + 1, n - knots, [[0.025], [0.975]]))
            band = ax.fill_between(expected[knots], low, high, color=GREY, alpha=0.25, linewidth=0)
        ax.set(xlabel="Normal quantile", ylabel="Residual")
    if len(axes) >= CROWD:  # One scale, except where residuals reach beyond it.
        x = max(np.abs(ax.dataLim.intervalx).max() for ax in axes.values())
        for ax in axes.values():
            ax.update_datalim([(-x, -x - _BEYOND), (x, x + _BEYOND)])
    if not is_survey:
        legend(figure, [(band, "pointwise 95% band")])
    return figure


@plot
def plot_scores(
    fit: "Fit",
    against: Any,
    factors: Any = None,
    *,
    data: Any = None,
    figure_kwargs: Options = None,
) -> Figure:
    """Each factor's scores against an outside variable, with their correlation if it is numeric.

    `against` is a Series, matched by index, or an array with a value for each row. Text or a few
    distinct values give box plots. `data` are new respondents to score, by default the fit's own.
    """
    check_fit(fit)
    structure = fit.structure
    names = structure.factors if factors is None else as_names(factors)
    chosen = [structure.factors[find_factor(structure, str(name))] for name in names]
    rows = respondents(fit, data, "plot scores")
    seed, weights = fit.record.random_seed, rows.weights
    scores = fit.scores() if data is None else factor_scores(structure, fit.values, rows, seed)
    outside = _aligned(against, scores.index)
    keep = outside.notna().to_numpy() & (weights > 0)
    if data is None:
        keep &= rows.answered
    outside, weights = outside[keep], weights[keep]
    numbers = coding.numbers("against", outside) if coding.is_numeric(outside) else None
    codes, levels = pd.factorize(outside, sort=True)
    if len(levels) < 2 or (numbers is None and len(levels) > 40):
        raise DataError(
            f"against has {len(levels)} distinct values among the respondents. It needs at least "
            "two, and at most 40 unless it is numeric."
        )
    figure, axes = panels(chosen, figure_kwargs)
    for ax, name in zip(axes, chosen, strict=True):
        y = scores[name].to_numpy()[keep]
        if numbers is None or len(levels) <= _MOST_BOXES:
            _boxes(ax, y, weights, codes)
            category_ticks(ax, [coding.plain(level) for level in levels])
        else:
            opacity = float(np.clip(200 / len(y), 0.08, 0.7))
            ax.scatter(numbers, y, 9, alpha=opacity, linewidths=0, rasterized=True)
        if numbers is not None:
            (a, c), (_, b) = np.cov(numbers, y, aweights=weights)
            ax.set_title(f"{ax.get_title()}\nr = {c / np.sqrt(a * b):.2f}", fontsize="medium")
        ax.set(xlabel="" if outside.name is None else text(outside.name, 34), ylabel="Score")
    return figure


def _aligned(against: Any, index: pd.Index) -> pd.Series:
    if isinstance(against, pd.Series):
        if against.index.equals(index):
            return against
        if against.index.is_unique and index.isin(against.index).any():
            return against.reindex(index)
        raise DataError(
            "The index of against does not match the respondents'. Pass its values as an array "
            "to match by position."
        )
    if np.shape(against) != (len(index),):
        raise DataError(
            f"against needs one value for each of the {len(index)} rows, as in data['age'], "
            f"not {against!r:.40}."
        )
    return pd.Series(np.asarray(against), index, name=getattr(against, "name", None))


def _boxes(ax: Axes, y: Floats, weights: Floats, codes: Any) -> None:
    """Whiskers reach the 5th and 95th percentiles."""
    shares = {"whislo": 0.05, "q1": 0.25, "med": 0.5, "q3": 0.75, "whishi": 0.95}
    boxes = []
    for code in range(codes.max() + 1):
        own = codes == code
        found = np.quantile(y[own], [*shares.values()], weights=weights[own], method="inverted_cdf")
        boxes.append(dict(zip(shares, found, strict=True)))
    ax.bxp(
        boxes,
        range(len(boxes)),
        widths=0.6,
        showfliers=False,
        showcaps=False,
        patch_artist=True,
        boxprops={"facecolor": "#c6dbef", "edgecolor": "#12395b"},
        medianprops={"color": "#12395b", "linewidth": 2},
    )
