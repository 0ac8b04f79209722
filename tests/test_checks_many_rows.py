"""The checks' tables on a shared grid, and their sample of many respondents."""

import numpy as np
import pandas as pd
import pytest
from known import held
from oracles import binary_items
from scipy import special, stats

import pymc_glvm as glvm
from pymc_glvm.parallel import threads
from pymc_glvm.progress import silent
from pymc_glvm.results import pairs, reference, subsample
from pymc_glvm.results.lookups import PairSums
from pymc_glvm.results.reference import ScoreTest
from pymc_glvm.spec.cells import SparseCells

ITEMS = [f"y{i}" for i in range(21)]
SHIFTS = np.append(-6.5, np.linspace(-2, 2, 20))
TRUTH = {"mu[*, F1]": 1.3} | {f"mu[{y}, Intercept]": b for y, b in zip(ITEMS, SHIFTS, strict=True)}
Z = np.linspace(-7, 7, 141)
P = special.expit(SHIFTS[:, None] + 1.3 * Z)


def answers(n, missing=0.0):
    frame = glvm.Model(None, glvm.Bernoulli(ITEMS)).simulate(TRUTH, n, random_seed=1)
    return frame.mask(np.random.default_rng(2).random(frame.shape) < missing)


@pytest.fixture(scope="module")
def many():
    return glvm.Model(answers(50_000), glvm.Bernoulli()).fit(random_seed=1, progressbar=False)


@pytest.mark.parametrize("missing", [0.0, 0.1, 0.5, 0.72])
def test_sums_over_everyone_match_plain_quadrature(missing):
    frame = answers(40_000, missing)
    frame = frame[frame.notna().any(axis=1)]
    fit = held(frame, glvm.Bernoulli(ITEMS), truth=TRUTH)
    assert isinstance(fit.data.y, SparseCells) == (missing > 0.7)
    ones, zeros = 1.0 * (frame == 1).to_numpy(), 1.0 * (frame == 0).to_numpy()
    posterior = special.softmax(ones @ np.log(P) + zeros @ np.log1p(-P) - Z**2 / 2, axis=1)

    def ranks(i):
        return np.sqrt(3) * (np.outer(ones[:, i], 1 - P[i]) - np.outer(zeros[:, i], P[i]))

    test, chosen = ScoreTest(fit, "test", 0, silent), [0, 2, 3, 4, 7, 8, 9, 11, 15, 16, 20]
    assert test.is_tabulated
    found = pairs.pair_moments(test, chosen).observed
    ranked = test.held(chosen, lambda position: position.polynomials(1))
    rows, by_row = ranked.products(4, others := np.array([0, 1, 2, 5, 7, 10]))
    pooled = PairSums.of(ranked.lookup, ranked.runs(test.shares)).powers[1, 4, others]
    np.testing.assert_allclose(test.shares[rows] @ by_row**2, pooled, rtol=1e-5)
    for a, b in (0, 1), (10, 2), (8, 9), (3, 7):
        i, j = chosen[a], chosen[b]
        products, both = (posterior * ranks(i) * ranks(j)).sum(axis=1), frame.iloc[:, [i, j]]
        both = both.notna().all(axis=1).to_numpy()
        assert found.n[a, b] == both.sum()
        expected = [(products**k).sum() for k in (1, 2, 3)]
        np.testing.assert_allclose(found.powers[:, a, b], expected, rtol=1e-4, atol=0.05)
        squares = (posterior * ranks(i) ** 2)[both].sum()
        assert found.squares[a, b] == pytest.approx(squares, rel=1e-4)

    # A standard normal beyond c has the mean square 1 + c pdf(c) / sf(c).
    cuts = stats.norm.isf(P)
    edges = cuts * stats.norm.pdf(cuts)
    totals = (posterior * (ones @ (1 + edges / P) + zeros @ (1 - edges / (1 - P)))).sum(axis=1)
    np.testing.assert_allclose(fit.person_fit().mean_square, totals / frame.count(axis=1), 5e-3)


def test_alternative_items_in_nearly_full_rows_have_no_correlation():
    frame = answers(2000, 0.1)[ITEMS[1:]]
    frame.iloc[:1000, 0] = frame.iloc[1000:, -1] = np.nan
    fit = glvm.Model(frame, glvm.Bernoulli()).fit(random_seed=1, progressbar=False)
    table, present = fit.residual_dependence(), 1 * frame.notna()
    assert (table.n == (present.T @ present).stack()[table.index]).all()
    assert list(table.index[table.correlation.isna()]) == [("y1", "y20")]


def test_a_sample_gives_the_tests_that_everyone_does(many, monkeypatch):
    assert ScoreTest(many, "test", 0, silent).is_sample
    items, pair_table = many.item_fit(), many.residual_dependence()
    monkeypatch.setattr(subsample, "_ROWS", 10**9)
    whole = many.item_fit()
    pd.testing.assert_series_equal(items.n, whole.n)
    # The variances rest on 16,000 respondents, or on 2,000 rare answers.
    np.testing.assert_allclose(items.statistic / items.df, whole.statistic / whole.df, 0.15, 0.02)
    np.testing.assert_allclose(pair_table.z, many.residual_dependence().z, 0.03, 0.01)


def test_the_pairs_that_skip_the_regression_do_not_need_it(monkeypatch):
    frame = binary_items(4000, np.full((40, 1), 1.2))
    fit = glvm.Model(frame, glvm.Bernoulli()).fit(random_seed=1, progressbar=False)
    quick = fit.residual_dependence().z
    monkeypatch.setattr(pairs, "_ABSORBED", 0)
    regressed = fit.residual_dependence().z
    assert (quick != regressed).mean() > 0.5
    # A variance within 1% is a z within 0.5%, and fitting 80 slopes adds as much noise.
    assert (quick - regressed).std() < 0.01


def test_a_short_form_beside_a_long_one_keeps_the_regression(monkeypatch):
    frame = binary_items(20_000, np.repeat([1.8, 0.6], [40, 4])[:, None]).astype(float)
    frame.iloc[:400, :40] = frame.iloc[400:, 40:] = np.nan
    fit = glvm.Model(frame, glvm.Bernoulli()).fit(random_seed=1, progressbar=False)
    quick = fit.residual_dependence(list(frame)[40:]).z
    monkeypatch.setattr(pairs, "_ABSORBED", 0)
    pd.testing.assert_series_equal(quick, fit.residual_dependence(list(frame)[40:]).z)


@pytest.mark.parametrize(
    ("sds", "first"), [([0.15] * 4, 0), ([0.03, 0.03] + [0.5] * 20, 0), ([0.08] + [0.6] * 5, 1)]
)
def test_a_few_precise_items_keep_the_regression(sds, first, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 1)) + rng.normal(0, sds, (3000, len(sds))))
    frame = frame.add_prefix("y")
    fit = glvm.Model(frame, glvm.Normal()).fit(random_seed=1, progressbar=False)
    quick = fit.residual_dependence(list(frame)[first:]).z
    monkeypatch.setattr(pairs, "_ABSORBED", 0)
    pd.testing.assert_series_equal(quick, fit.residual_dependence(list(frame)[first:]).z)


def linked_forms(n_links, slope):
    """200,000 take one of two forms, each with its own factor, and a few take both."""
    rng, n = np.random.default_rng(0), 200_000
    z = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], n).repeat(4, axis=1)
    cuts = np.arange(-6, 7) / 1.5
    frame = pd.DataFrame(1.0 * cuts.searchsorted(slope * z + rng.logistic(size=z.shape)))
    frame.iloc[n_links : n // 2, :4] = frame.iloc[n // 2 :, 4:] = np.nan
    model = glvm.Model(
        frame.add_prefix("y"), glvm.Ordinal(), factors={"a": ITEMS[:4], "b": ITEMS[4:8]}
    )
    return model.fit(random_seed=1, progressbar=False)


def test_a_sample_of_few_linking_respondents_inflates_no_pair(monkeypatch):
    fit = linked_forms(50, 1.5)
    assert ScoreTest(fit, "test", 0, silent).is_sample
    sampled = [fit.residual_dependence(random_seed=seed).z for seed in range(8)]
    monkeypatch.setattr(subsample, "_ROWS", 10**9)
    # Skipping the regression may take a tenth off a z of up to 3.
    assert np.abs(np.array(sampled) - fit.residual_dependence().z.to_numpy()).max() < 0.3


def test_a_grids_error_in_the_prior_does_not_add_up_over_respondents(monkeypatch):
    fit = linked_forms(30, 0.8)
    monkeypatch.setattr(subsample, "_ROWS", 10**9)
    assert fit.residual_dependence().pvalue_holm.min() > 0.01


def test_a_grid_gives_the_tests_that_drawn_nodes_do(many, monkeypatch):
    tabulated = many.residual_dependence()
    monkeypatch.setattr(reference, "grid_within", lambda *given: None)
    drawn = many.residual_dependence()
    assert (tabulated.z - drawn.z).std() < 0.1
    np.testing.assert_allclose(tabulated.correlation, drawn.correlation, atol=0.002)


def test_a_sample_keeps_rare_answers_and_stands_for_all(many):
    kept, chances = subsample.subsample(many.data, np.random.default_rng(0))
    assert len(kept) < 0.5 * len(many.data)
    assert kept.y[0] @ kept.weights == kept.y[0].sum() == many.data.y[0].sum()
    error = np.sqrt(kept.weights**2 @ (1 - chances))
    assert abs(kept.weights.sum() - len(many.data)) < 4 * error


def test_equal_rows_are_visited_once():
    frame = answers(40_000)[ITEMS[1:7]]
    fit = glvm.Model(frame, glvm.Bernoulli()).fit(random_seed=1, progressbar=False)
    test = ScoreTest(fit, "test", 0, silent)
    assert not test.is_sample
    assert (len(test.observed), test.counts.sum()) == (len(frame.drop_duplicates()), len(frame))
    found, alone = fit.person_fit().head(50), fit.person_fit(frame.head(50))
    np.testing.assert_allclose(found.mean_square, alone.mean_square, 1e-3)


def test_pairs_follow_the_order_of_the_items_given(many):
    one, other = (many.residual_dependence(own) for own in (ITEMS[2:5], ["y4", "y2", "y3"]))
    assert list(other.index) == [("y4", "y2"), ("y4", "y3"), ("y2", "y3")]
    np.testing.assert_allclose(other, one.iloc[[1, 2, 0]])


@pytest.mark.parametrize("check", ["item_fit", "residual_dependence", "person_fit"])
def test_threads_change_no_check(many, check):
    with threads(1):
        one = getattr(many, check)()
    with threads(3):
        pd.testing.assert_frame_equal(getattr(many, check)(), one, check_exact=True)
