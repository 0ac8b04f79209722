"""Fits on a local cluster of worker processes."""

import itertools
import os
import pickle
import signal
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from oracles import normal_items
from regressions import assert_engines_agree

import pymc_glvm as glvm

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

QUIET = {"random_seed": 0, "progressbar": False}
ITEMS = [f"y{i}" for i in range(8)]
FACTORS = {"f": ITEMS[::2], "g": ITEMS[1::2]}


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **options) as client:
        yield client


@pytest.fixture(scope="module")
def frame():
    """Sorted, so that partitions lack categories, levels, and even a whole item."""
    loadings, rng = np.tile([[0.9, 0], [0, 0.9]], (4, 1)), np.random.default_rng(1)
    frame = normal_items(1600, loadings, [[1, 0.4], [0.4, 1]], missing=0.1)
    frame[ITEMS[:4]] = frame[ITEMS[:4]].round().clip(-2, 2)
    frame = frame.sort_values("y0", ignore_index=True)
    frame.loc[:500, "y7"] = np.nan
    frame.loc[3, ITEMS] = np.nan
    return frame.assign(
        age=rng.uniform(20, 70, 1600),
        wave=np.where(frame.index + rng.integers(-500, 500, 1600) < 800, "early", "late"),
        weight=rng.uniform(0.5, 2, 1600),
        count=rng.integers(0, 3, 1600),
        school=rng.integers(60, size=1600),
    )


def model(data, mu=".", **options):
    families = glvm.Ordinal(ITEMS[:4]), glvm.Normal(ITEMS[4:], mu=mu)
    return glvm.Model(data, *families, **{"factors": FACTORS} | options)


MODELS = {
    "plain": {},
    "exploratory": {"factors": 2, "anchors": ["y0", "y1"]},
    "covariates": {"mu": ". + cr(age, df=2)", "latent": "scale(age)"},
    "groups": {"groups": "wave", "weights": "count"},
    "survey": {"sampling_weights": "weight", "clusters": "school"},
    "weighted": {"sampling_weights": "weight"},
}


@pytest.mark.parametrize("name", MODELS)
def test_quadrature_equals_the_local_fit(client, frame, name):
    here = model(frame, **MODELS[name]).fit("quadrature", **QUIET)
    there = model(dd.from_pandas(frame, 4), **MODELS[name]).fit("quadrature", **QUIET)
    assert there.converged
    assert (there.n_obs, there.loglik) == (here.n_obs, pytest.approx(here.loglik, abs=0.01))
    ours, theirs = there.summary(), here.summary()
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 0.01 * theirs["se"]).all()
    np.testing.assert_allclose(ours["se"], theirs["se"], rtol=2e-3)
    pd.testing.assert_frame_equal(there.scores().compute(), here.scores(), atol=2e-3)


@pytest.mark.parametrize("method", ["mmcem", "mcem"])
def test_monte_carlo_agrees_within_its_error(client, frame, method):
    exact, fit = (
        model(frame).fit("quadrature"),
        model(dd.from_pandas(frame, 18)).fit(method, **QUIET),
    )
    assert_engines_agree(fit, exact)
    assert ((fit.params - exact.params).abs() < 5 * fit.summary()["mcse"]).all()
    assert fit.trace.posterior.z.size


@pytest.mark.parametrize("method", ["quadrature", "mmcem"])
def test_a_fit_survives_losing_a_worker(client, frame, method, monkeypatch):
    built = model(dd.from_pandas(frame, 4))
    undisturbed, gather, calls = built.fit(method, **QUIET), client.gather, itertools.count()
    before = client.run(os.getpid)

    def gather_after_a_crash(futures):
        if next(calls) == 12:
            distributed.wait(futures)
            (holder, *_), *_ = client.who_has(futures).values()
            os.kill(before[holder], signal.SIGKILL)
        return gather(futures)

    monkeypatch.setattr(client, "gather", gather_after_a_crash)
    fit = built.fit(method, **QUIET)
    assert next(calls) > 15
    client.wait_for_workers(2)
    assert client.run(os.getpid) != before
    pd.testing.assert_series_equal(fit.params, undisturbed.params, check_exact=True)


@pytest.mark.parametrize("method", ["quadrature", "mmcem"])
def test_what_reaches_the_client_does_not_grow_with_the_rows(client, frame, method, monkeypatch):
    gather, sizes = client.gather, []

    def measured(futures):
        found = gather(futures)
        sizes[-1] = max(sizes[-1], len(distributed.protocol.pickle.dumps(found)))
        return found

    monkeypatch.setattr(client, "gather", measured)
    for copies in (1, 20):
        sizes.append(0)
        rows = dd.from_pandas(pd.concat([frame] * copies, ignore_index=True).round(1), 2)
        fit = model(rows).fit(method, **QUIET)
        fit.summary(), fit.loglik, fit.scores()
    assert sizes[1] < 1.5 * sizes[0]


def test_partitions_are_spread_over_the_workers_and_then_stay(client, frame):
    crowded = client.persist(dd.from_pandas(frame, 8), workers=next(iter(client.nthreads())))
    built = model(crowded)
    assert sorted(Counter(built.data.partitions.map(lambda _: os.getpid())).values()) == [4, 4]
    with distributed.get_task_stream(client) as stream:
        built.fit("mmcem", **QUIET)
    actions = Counter(event["action"] for task in stream.data for event in task["startstops"])
    assert actions["transfer"] < 0.02 * actions["compute"]  # Dask may relieve a slow worker.


def test_long_data_are_brought_together_by_respondent(client, frame):
    long = frame[[*ITEMS, "age"]].reset_index().melt(["index", "age"], None, "item", "answer")
    rows = glvm.Long(dd.from_pandas(long, 5), respondent="index")
    there, here = (model(data, latent="scale(age)").fit(**QUIET) for data in (rows, frame))
    pd.testing.assert_series_equal(there.params, here.params, atol=1e-3)
    scores = here.scores(rows).compute().sort_index()
    np.testing.assert_allclose(scores, here.scores(), atol=2e-3)


def test_scores_join_the_frame_even_with_empty_partitions(client, frame):
    rows = dd.from_pandas(frame, 4)
    rows = rows[rows["y0"] > -1]
    fit = model(rows).fit(**QUIET)
    joined = rows.assign(f=fit.scores()["f"]).compute()
    np.testing.assert_allclose(joined["f"], fit.scores(joined)["f"], atol=2e-3)


def test_a_fit_is_compared_and_saved_and_the_rest_says_why_not(client, frame, tmp_path):
    rows = dd.from_pandas(frame, 4)
    small, large = (model(rows, **o).fit(**QUIET) for o in ({"fixed": {"corr[f, g]": 0}}, {}))
    assert glvm.lr_test(small, large).pvalue < 1e-6
    assert "1,599 respondents" in repr(large)
    large.save(tmp_path / "fit.nc")
    loaded = glvm.load(tmp_path / "fit.nc")
    assert loaded.summary().equals(large.summary())
    assert glvm.lr_test(small, loaded).df == 1
    assert large.residuals(frame.head()).shape == (5, 8)
    for refused in (
        large.residuals,
        large.item_fit,
        model(rows).sample,
        lambda: large.impute(rows),
    ):
        with pytest.raises(glvm.DataError, match="on a Dask cluster"):
            refused()


def test_partitions_may_disagree_on_types_and_categories(client, frame):
    def as_read(part):
        kind = float if part.index[0] else int
        return part.astype({"school": kind}).assign(wave=pd.Categorical(part["wave"].tolist()))

    frame = frame.sort_values("wave", ascending=False, ignore_index=True)
    rows = dd.from_map(as_read, [frame[:500], frame[500:]], enforce_metadata=False)
    there, here = (model(d, clusters="school", latent="wave").fit(**QUIET) for d in (rows, frame))
    pd.testing.assert_series_equal(there.summary()["se"], here.summary()["se"], rtol=2e-3)


def test_a_covariate_among_the_items_may_leave_partitions_empty(client, frame):
    fit = model(frame, latent="age").fit(**QUIET)
    long = frame[[*ITEMS, "age"]].head(3).reset_index().melt("index", None, "item", "answer")
    scores = fit.scores(glvm.Long(dd.from_pandas(long, 8), "index")).compute().sort_index()
    np.testing.assert_allclose(scores, fit.scores(frame.head(3)), atol=2e-3)


def test_what_was_computed_outlives_the_client(client, frame, tmp_path):
    with distributed.Client(client.scheduler.address):
        printed, unused = (model(dd.from_pandas(frame, 2)).fit(**QUIET) for _ in range(2))
        text = repr(printed)
    printed.save(tmp_path / "fit.nc")
    assert repr(printed) == text
    assert pickle.loads(pickle.dumps(printed)).summary().equals(printed.summary())
    assert unused.params.equals(printed.params)
    with pytest.raises(glvm.DataError, match="client has closed"):
        unused.summary()


FAULTS = {
    "'y1' contains 99": lambda d: d.assign(y1=d["y1"].mask(d.index == 1500, 99)),
    "'y5' contains inf in row 1200": lambda d: d.assign(y5=d["y5"].mask(d.index == 1200, np.inf)),
    "'y4' and 'y5' have the same answers": lambda d: d.assign(y5=d["y4"]),
    "'y6' is constant": lambda d: d.assign(y6=1.0),
    "'age' is missing in": lambda d: d.assign(age=d["age"].mask(d.index == 900)),
    "no column 'y3'": lambda d: d.drop(columns="y3"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_in_any_partition_is_named(client, frame, message):
    with pytest.raises(glvm.DataError, match=message):
        model(dd.from_pandas(FAULTS[message](frame), 4), latent="age")
