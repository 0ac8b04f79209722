import datetime as dt
import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pymc_glvm as glvm
from pymc_glvm.results.codec import Decoder, Encoder
from pymc_glvm.results.family_record import family_record, rebuild_family
from pymc_glvm.spec.cells import DenseCells

FIXTURES = Path(__file__).parent / "fixtures"
QUIET = {"random_seed": 1, "progressbar": False}
ITEMS = list("abcdef")


class Shifted(glvm.Normal):
    """A user's family, with an option that changes its density."""

    def __init__(self, items=None, *, by, **formulas):
        super().__init__(items, **formulas)
        self.by = by

    @property
    def options(self):
        return {"by": self.by}

    def logp(self, y, *inputs):
        return super().logp(y - self.by, *inputs)


def answers(n=200, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, 2)) @ [[1, 0.4], [0, 0.9]]
    frame = pd.DataFrame(z[:, [0, 1] * 3] + 0.7 * rng.standard_normal((n, 6)), columns=ITEMS)
    frame.index = pd.Index([f"person-{k}" for k in range(n)], name="id")
    return frame.assign(
        age=rng.uniform(20, 70, n),
        land=rng.choice(["no", "中国"], n),
        count=rng.integers(1, 4, n),
        school=np.arange(n) // 5,
    )


def through_file(fit, folder, **options):
    fit.save(folder / "fit.nc", **options)
    return glvm.load(folder / "fit.nc")


def through_json(value):
    encode = Encoder()
    return Decoder(encode.arrays)(json.loads(json.dumps(encode(value), allow_nan=False)))


def assert_same(loaded, fit, frame):
    for read in (
        glvm.Fit.summary,
        glvm.Fit.scores,
        glvm.Fit.loadings,
        lambda f: f.covariance,
        lambda f: f.scores(frame.iloc[:20]),
    ):
        pd.testing.assert_frame_equal(read(loaded), read(fit), check_exact=True)
    assert repr(loaded) == repr(fit)
    assert (loaded.record, loaded.categories) == (fit.record, fit.categories)
    assert loaded.fingerprint == fit.fingerprint
    assert loaded.trace.identical(fit.trace)


@pytest.fixture(scope="module")
def frame():
    return answers()


@pytest.fixture(scope="module")
def fit(frame):
    return glvm.Model(frame, glvm.Normal(ITEMS), factors=2).fit("mmcem", **QUIET).rotate("geomin")


@pytest.mark.parametrize(
    "options",
    [
        {"groups": "land", "weights": "count", "fixed": {"mu[1, Intercept]": np.float64(0)}},
        {"latent": "scale(age) + C(land)", "sampling_weights": "count", "clusters": "school"},
    ],
)
def test_every_kind_of_term_name_and_category_survives(frame, tmp_path, options):
    frame = frame.assign(
        a=np.where(frame["a"] > 0, "yes", "no"),
        c=pd.cut(frame["c"], [-9, -0.5, 0.5, 9]),
        e=frame["e"] > 0,
    ).rename(columns={"b": 1, "c": ("c", 2), "d": "d/<[ü, $"})
    frame.iloc[::9, 1] = np.nan
    model = glvm.Model(
        frame,
        glvm.Bernoulli(["a"], link="probit", categories=["yes", "no"]),
        glvm.Ordinal([("c", 2)], mu=". + bs(age, df=4)"),
        glvm.Bernoulli(["e"]),
        glvm.Normal([1, "d/<[ü, $"], sigma=". + log(age)"),
        glvm.Normal(["f"], mu=". + I(F1**2) + F1:center(age)"),
        equal=["sigma[*, F1]"],
        **options,
    )
    fit = model.fit("quadrature", **QUIET)
    assert_same(through_file(fit, tmp_path), fit, frame)
    assert_same(pickle.loads(pickle.dumps(fit)), fit, frame)


def test_a_rotated_monte_carlo_fit_survives_and_rotates_again(fit, frame, tmp_path):
    fit = fit.reflect("F2")
    loaded = through_file(through_file(fit, tmp_path), tmp_path)
    assert_same(loaded, fit, frame)
    assert_same(loaded.unrotated, fit.unrotated, frame)
    assert_same(loaded.rotate("varimax"), fit.rotate("varimax"), frame)


def test_a_new_process_gives_identical_results(fit, frame, tmp_path):
    fit.save(tmp_path / "fit.nc")
    (tmp_path / "in.pkl").write_bytes(pickle.dumps((fit, frame)))
    script = """
import pickle, pymc_glvm as glvm
pickled, frame = pickle.load(open("in.pkl", "rb"))
fits = glvm.load("fit.nc"), pickled
results = [(f.summary(), f.scores(), f.scores(frame[:9])) for f in fits]
open("out.pkl", "wb").write(pickle.dumps(results))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = fit.summary(), fit.scores(), fit.scores(frame[:9])
    for results in pickle.loads((tmp_path / "out.pkl").read_bytes()):
        for found, wanted in zip(results, expected, strict=True):
            pd.testing.assert_frame_equal(found, wanted, check_exact=True)


def test_without_data_nothing_about_a_respondent_remains(fit, frame, tmp_path):
    loaded = through_file(fit, tmp_path, include_data=False)
    with h5py.File(tmp_path / "fit.nc") as file:
        arrays = [array[()] for name, array in file["state"].items() if name.startswith("array")]
    content = b"".join(array.tobytes() for array in arrays) + (tmp_path / "fit.nc").read_bytes()
    assert b"person-" not in content
    assert not any(len(frame) in array.shape for array in arrays)
    secrets = [frame[ITEMS], fit.progress.z, fit.unrotated.progress.z]
    for array in arrays:
        assert not any(np.isin(array, secret).any() for secret in secrets)

    assert list(loaded.trace.children) == list(loaded.unrotated.trace.children) == ["history"]
    assert (loaded.n_obs, loaded.bic) == (fit.n_obs, fit.bic)
    assert len(glvm.compare({"kept": fit, "left out": through_file(loaded, tmp_path)})) == 2
    pd.testing.assert_frame_equal(loaded.scores(frame), fit.scores(frame), check_exact=True)
    pd.testing.assert_frame_equal(loaded.rotate("promax").summary(), fit.rotate("promax").summary())
    assert "without its data" in repr(loaded)
    with pytest.raises(glvm.DataError, match="include_data=False"):
        loaded.rotate("promax").scores()


DAYS = pd.date_range("2020-03-28", periods=3, name="day")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(9, 0, -3, name=7),
        pd.Index([2**64 - 1, 0, 0], dtype="uint64"),
        pd.Index([0.1, np.nan, np.inf], dtype="float32"),
        pd.Index([True, False, True]),
        pd.Index(["a\0", None, "\udc80"], dtype=object),
        pd.Index(["a", None, "ü"]),
        pd.Index(["a", None, "ü"], dtype="string"),
        pd.Index([1, None, 2**60 + 1], dtype="Int64"),
        pd.Index([1, None, 3], dtype="int32[pyarrow]"),
        pd.Index([(1, "a"), (2, "b"), (3, "c")], tupleize_cols=False),
        pd.Index([Decimal("1.10"), UUID(int=5), b"x", dt.date(2020, 1, 1), dt.time(3), pd.NaT]),
        pd.Index([dt.datetime(2020, 1, 1, 3), dt.timedelta(2), pd.Period("2020Q1"), 2**80]),
        pd.CategoricalIndex(["b", None, "a"], ["b", "z", "a"], ordered=True),
        pd.MultiIndex.from_arrays([DAYS, ["a", None, "a"]], names=["day", None]),
        pd.date_range("2020-01-05", periods=3, freq="W"),
        DAYS.tz_localize("Europe/Oslo").insert(1, pd.NaT),
        DAYS.tz_localize(dt.timezone(dt.timedelta(hours=-3))),
        DAYS - DAYS[0],
        DAYS.to_period("M"),
        pd.interval_range(0.0, 3.0, closed="left"),
        pd.Index([]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_any_index_survives(index):
    table = pd.DataFrame({"a": np.arange(len(index)), 2: "text"}, index)
    pd.testing.assert_frame_equal(through_json(table), table, check_index_type=True)


SCALARS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary())


@given(
    st.recursive(
        SCALARS, lambda s: st.lists(s) | st.tuples(s, s) | st.dictionaries(st.integers(), s)
    )
)
def test_plain_data_keep_their_types(value):
    assert repr(through_json(value)) == repr(value)


def test_problems_survive_and_a_penalty_path_follows_reflection(fit, tmp_path):
    path = pd.DataFrame({"refitted": [True, False], "mu[a, F1]": [0.5, 0.0]}, [0.1, 0.2])
    record = replace(fit.record, penalty={"kind": "mcp", "path": path}, problems=("Too flat.",))
    loaded = through_file(replace(fit, record=record), tmp_path)
    pd.testing.assert_frame_equal(loaded.penalty_path, path)
    assert list(loaded.reflect("F1").penalty_path["mu[a, F1]"]) == [-0.5, 0.0]
    assert loaded.record.problems == ("Too flat.",)
    with pytest.raises(glvm.ModelError, match="penalty pins"):
        loaded.rotate("varimax")


def test_a_penalised_fit_survives(frame, tmp_path):
    model = glvm.Model(frame, glvm.Normal(ITEMS[::2], sigma="."))
    fit = model.fit(penalty=glvm.MCP("sigma"), **QUIET)
    loaded = through_file(fit, tmp_path, include_data=False)
    pd.testing.assert_frame_equal(loaded.penalty_path, fit.penalty_path, check_exact=True)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    assert "Penalised" in repr(loaded)


def test_own_families_are_supplied_on_loading(frame, tmp_path, monkeypatch):
    fit = glvm.Model(frame, Shifted(ITEMS[::2], by=0.5)).fit("quadrature", **QUIET)
    with pytest.raises(glvm.ModelError, match=r"families=\[Shifted\]"):
        through_file(fit, tmp_path)
    for source in (Shifted, Shifted(by=0.5), Shifted(by=3)):
        assert_same(glvm.load(tmp_path / "fit.nc", families=[source]), fit, frame)
    with pytest.raises(glvm.ModelError, match="list of Family classes"):
        glvm.load(tmp_path / "fit.nc", families=["Shifted"])
    monkeypatch.setattr(Shifted, "logp", glvm.Normal.logp)
    with pytest.raises(glvm.ModelError, match="as it was defined then"):
        glvm.load(tmp_path / "fit.nc", families=[Shifted])


@pytest.mark.parametrize(
    "name", [n for n in glvm.families.__all__ if hasattr(getattr(glvm, n), "links")]
)
def test_built_in_families_follow_from_their_options(name):
    family = getattr(glvm, name)()
    record = through_json(family_record(family))
    rebuilt = rebuild_family([], **record)
    assert (type(rebuilt), rebuilt.density_key) == (type(family), family.density_key)


def test_a_failed_save_keeps_the_earlier_file(fit, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    fit.save(path)
    path.chmod(0o600)
    mode = path.stat().st_mode
    fit.save(path)
    before = path.read_bytes()

    def full(descriptor):
        raise OSError("No space left on device")

    with pytest.raises(glvm.DataError, match="cannot hold"):
        replace(fit, data=replace(fit.data, index=pd.Index([object()] * 200))).save(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fit.reflect("F1").save(path)
    assert (path.read_bytes(), path.stat().st_mode) == (before, mode)
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="Create it first"):
        fit.save(tmp_path / "nowhere" / "fit.nc")


def test_other_programs_can_read_the_summary(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        table = tree.to_dataset().to_dataframe()
    pd.testing.assert_frame_equal(table, fit.summary(), check_index_type=False)


def test_foreign_and_newer_files_are_named(fit, frame, tmp_path):
    path = tmp_path / "file"
    for write in (Path.touch, frame.to_csv, frame.to_pickle, fit.trace.to_netcdf):
        write(path)
        with pytest.raises(glvm.DataError, match=r"not a file that fit\.save wrote"):
            glvm.load(path)
    fit.save(path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(glvm.DataError, match=r"format 3.*Upgrade"):
        glvm.load(path)
    with pytest.raises(FileNotFoundError):
        glvm.load(tmp_path / "absent.nc")


def test_damage_is_refused_or_harmless(tmp_path):
    whole, path = (FIXTURES / "format1.nc").read_bytes(), tmp_path / "fit.nc"
    expected, outcomes = glvm.load(FIXTURES / "format1.nc"), set()
    for at in range(10, len(whole), len(whole) // 60):
        path.write_bytes(whole[:at])
        with pytest.raises(glvm.DataError, match="damaged"):
            glvm.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            outcomes.add(
                pickle.dumps(glvm.load(path).summary()) == pickle.dumps(expected.summary())
            )
        except glvm.DataError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_arrays_that_do_not_suit_the_model_are_refused(fit, tmp_path):
    with pytest.raises(glvm.DataError, match="damaged"):
        through_file(
            replace(fit, data=replace(fit.data, y=DenseCells(fit.data.y.table[:3]))), tmp_path
        )


@pytest.mark.parametrize("odd", [254, 255, 256, 1e9, 0.5, -1, -256, np.nan])
def test_answers_are_stored_as_bytes_only_if_nothing_is_lost(odd):
    table = np.array([[0.0, 1.0, np.nan], [3.0, odd, 2.0]])
    encode = Encoder()
    node = encode(DenseCells(table))
    assert (node[0] == "codes") == (odd == 254 or np.isnan(odd))
    np.testing.assert_array_equal(Decoder(encode.arrays)(node), table, strict=True)


def test_format_1_still_loads():
    loaded = glvm.load(FIXTURES / "format1.nc")
    expected = json.loads((FIXTURES / "format1.json").read_text())
    assert (loaded.record.rotation, loaded.categories["a"]) == ("oblimin", ("no", "yes"))
    assert loaded.bic == pytest.approx(expected["bic"])
    summary = pd.DataFrame(expected["summary"])
    pd.testing.assert_frame_equal(loaded.summary(), summary, check_names=False)
    np.testing.assert_allclose(
        loaded.scores(pd.DataFrame(expected["rows"])), expected["scores"], atol=2e-3
    )
    np.testing.assert_allclose(loaded.scores().iloc[:3], expected["scores"], atol=2e-3)
    np.testing.assert_allclose(loaded.rotate("oblimin").summary(), summary, atol=1e-6)


def test_a_fingerprint_is_still_the_one_that_format_1_holds():
    """A fit saved without its data is compared with new ones by it."""
    released = "d897f9bece699505721f8bd6d11ad17e282e65803ad82fe5f3ed6eed1b632ba2"
    assert glvm.load(FIXTURES / "format1.nc").fingerprint == released
