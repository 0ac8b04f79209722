import io
import pickle
import re
import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from known import every_family, gaussian, held
from matplotlib.collections import LineCollection
from scipy import stats

import pymc_glvm as glvm
from pymc_glvm import plots
from pymc_glvm.plots import labels, respondents


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("n_factors", [1, 2, 10])
def test_arviz_and_the_dashboard_read_the_trace(n_factors):
    factors = {f"f{k}": [f"y{k}_{i}" for i in range(4)] for k in range(n_factors)}
    items = glvm.Normal([item for own in factors.values() for item in own])
    truth = {"mu[*, *]": 1.0, "sigma[*, *]": -0.5} | ({"corr[*, *]": 0.3} if n_factors > 1 else {})
    data = glvm.Model(None, items, factors=factors).simulate(truth, 300, random_seed=1)
    fit = glvm.Model(data, items, factors=factors).fit("mmcem", 1, progressbar=False)

    ess = az.ess(fit.trace)["z"]
    assert ess.sizes["factor"] == n_factors
    assert ess.min() > 100
    assert az.rhat(fit.trace)["z"].max() < 1.05
    for plot in (az.plot_autocorr, az.plot_trace):
        axes = plot(fit.trace).viz["figure"].item().axes
        assert sum(bool(ax.lines) for ax in axes) == ess.size

    with warnings.catch_warnings(action="error"):
        figure = glvm.plot_diagnostics(fit)
    figure.canvas.draw()
    changes, _, traces, lags, sizes, _ = figure.axes
    np.testing.assert_array_equal(changes.lines[0].get_ydata(), fit.trace["history"].largest_change)
    slowest = fit.trace["posterior"]["z"].isel(ess.argmin(...))
    np.testing.assert_array_equal([line.get_ydata() for line in traces.lines], slowest)
    assert sum(np.isclose(np.ravel(line.get_ydata())[0], 1) for line in lags.lines) == len(slowest)
    np.testing.assert_allclose(sizes.lines[0].get_ydata(), ess.values.ravel())


@pytest.fixture(scope="module")
def mixed():
    return every_family(1000)


@pytest.fixture(scope="module")
def normal():
    return gaussian()


@pytest.fixture(scope="module")
def awkward():
    """Names that Matplotlib would read as mathematics or hide, and one too long to fit."""
    names = ["$\\nope{$", "_first", "long " * 40 + "end"]
    families = glvm.Normal(names, sigma="."), glvm.Ordinal("rating", categories=["$^$", "_b", "c"])
    factors = {"$_^$": [*names, "rating"]}
    model = glvm.Model(None, *families, factors=factors)
    truth = {"mu[*, *]": 1, "sigma[*, *]": -0.2, "cut[*, $^$]": -1, "cut[*, _b]": 1}
    data = model.simulate(truth, 400, random_seed=1)
    return data, glvm.Model(data, *families, factors=factors).fit("mmcem", 1, progressbar=False)


def texts(figure):
    return {artist.get_text() for artist in figure.findobj(plt.Text)}


def written(figure):
    """The strings in a figure's file."""
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file := io.StringIO(), format="svg")
    return re.findall(r"<text[^>]*>([^<]*)</text>", file.getvalue())


def arrows(figure):
    """Each kind of arrow's dashes, in line widths, and how many there are."""
    lines = [c for c in figure.axes[0].collections if isinstance(c, LineCollection)]
    return {
        tuple(np.round(np.divide(c.get_linestyle()[0][1] or [], c.get_linewidth()[0]), 2)): len(
            c.get_segments()
        )
        for c in lines
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [n for n in dir(plots) if n.startswith("plot_")])
def test_names_stay_text(awkward, name):
    data, fit = awkward
    figure = getattr(glvm, name)(fit, *([data["rating"]] if name == "plot_scores" else []))
    figure.canvas.draw()
    shown = texts(figure)
    assert {r"\$\nope{\$", r"\$_^\$"} & shown
    assert name in ("plot_diagnostics", "plot_scores") or "_first" in shown
    assert max(map(len, shown)) < 80


def test_marginal_cdf_matches_the_closed_form(normal):
    _, fit, loadings, corr = normal
    (ax,) = glvm.plot_marginal({"one": fit, "two": fit}, "c", kind="ecdf").axes
    assert len(ax.lines) == 3
    x, y = ax.lines[1].get_data()
    sd = np.sqrt(loadings[2] @ corr @ loadings[2] + 0.25)
    np.testing.assert_allclose(y, stats.norm.cdf(x, 0, sd), atol=2e-3)


def test_marginal_curves_follow_the_answers_for_every_family(mixed):
    _, data, fit = mixed
    for item, ax in zip(fit.structure.items, glvm.plot_marginal(fit).axes, strict=True):
        model = ax.lines[0].get_ydata()
        if item.family.support.discrete:
            observed = np.array([bar.vertices[:, 1].max() for bar in ax.collections[0].get_paths()])
        else:
            heights, edges, _ = ax.patches[0].get_data()
            observed, model = heights * np.diff(edges), model * np.diff(edges)
        assert observed.sum() == pytest.approx(1)
        assert np.abs(np.cumsum(observed - model)).max() < 2.2 / np.sqrt(data[item.name].count())


def test_curves_are_the_predictions(mixed):
    fit = mixed[2]
    bands, categories = glvm.plot_conditional(fit, ["normal", "rating"], at={"age": 2}).axes
    z, mean = bands.lines[0].get_data()
    np.testing.assert_allclose(mean, 1.8 + 0.6 * z)
    top = bands.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(stats.norm.ppf(0.95, 3.6, np.exp(0.1)))
    np.testing.assert_allclose(
        np.transpose([line.get_ydata() for line in categories.lines]),
        fit.category_probabilities({"F1": z}, "rating"),
    )
    total = glvm.plot_information(fit, ["yes", "beta"]).axes[1].lines[0].get_ydata()
    np.testing.assert_allclose(total, fit.information({"F1": z}, items=["yes", "beta"]).sum(axis=1))


def test_the_information_of_many_counts_is_interpolated_closely():
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(size=(150, 1)) * rng.uniform(0.3, 1, 130))
    fit = glvm.Model(rng.poisson(rates), glvm.Poisson()).fit(progressbar=False)
    z, total = glvm.plot_information(fit).axes[1].lines[0].get_data()
    slopes = fit.params.filter(like="F1").to_numpy()
    means = np.exp(fit.params.filter(like="Intercept").to_numpy() + np.outer(z, slopes))
    np.testing.assert_allclose(total, means @ slopes**2, rtol=1e-3)


def test_the_information_of_steep_items_keeps_its_peak_among_many():
    rng, slopes = np.random.default_rng(0), np.append(np.full(122, 0.5), np.linspace(3, 9, 8))
    counts = rng.binomial(8, stats.logistic.cdf(rng.normal(size=(300, 1)) * slopes))
    fit = glvm.Model(counts, glvm.Binomial(trials=8)).fit(progressbar=False)
    slopes, shifts = (fit.params.filter(like=term).to_numpy() for term in ("F1", "Intercept"))
    for line in glvm.plot_information(fit).axes[0].lines[-8:]:
        z, found = line.get_data()
        exact = 8 * slopes**2 * stats.logistic.pdf(shifts + np.outer(z, slopes))
        assert (np.abs(exact.T - found).max(axis=1) / exact.max(axis=0)).min() < 0.005


def test_the_span_of_the_information_may_be_an_array(mixed):
    figure = glvm.plot_information(mixed[2], "beta", span=np.array([-2, 1]))
    assert figure.axes[0].get_xlim() == (-2, 1)


def test_figures_name_no_respondent(mixed):
    for figure in (glvm.plot_conditional(mixed[2], points=True), glvm.plot_information(mixed[2])):
        assert figure.get_supxlabel() == "At typical values of age, trials."


def test_paths_and_loadings_tell_the_parameters_apart(mixed):
    fit = mixed[2]
    solid, dashed, dotted = (), (3.7, 1.6), (1, 1.65)
    assert arrows(glvm.plot_paths(fit)) == {solid: 15, dashed: 3, dotted: 1}
    assert "scale" not in texts(glvm.plot_paths(fit, threshold=0.3))
    axes = glvm.plot_loadings(fit).axes
    counts = {ax.get_title(): len(ax.artists[0].entries) for ax in axes}
    assert counts == {"mu": 15, "sigma": 3, "nu": 1}


def test_qq_plots_expand_frequency_weights(normal):
    data = normal[0].assign(w=3)
    fit = glvm.Model(data, glvm.Normal(list("abc")), weights="w").fit(progressbar=False)
    x, y = glvm.plot_residuals(fit, "a").axes[0].lines[0].get_data()
    assert x[0] == pytest.approx(stats.norm.ppf(0.5 / 1200))
    assert np.abs(stats.norm.cdf(x) - stats.norm.cdf(y)).max() < 2 / np.sqrt(400)


def test_outside_variables_are_matched_by_index(normal):
    data, fit = normal[:2]
    (ax,) = glvm.plot_scores(fit, data["a"].iloc[::-2], "f").axes
    assert ax.get_title().endswith(f"r = {fit.scores()['f'].corr(data['a'].iloc[::-2]):.2f}")
    with pytest.raises(glvm.DataError, match="index"):
        glvm.plot_scores(fit, pd.Series([1, 2], ["x", "y"]))


def test_many_items_are_cut_short_in_plain_sight():
    family = glvm.Bernoulli([f"y{i}" for i in range(100)])
    data = glvm.Model(None, family).simulate({"mu[*, *]": 1}, 200, random_seed=1)
    fit = glvm.Model(data, family).fit(progressbar=False)
    assert "25 of 100" in glvm.plot_conditional(fit).get_supxlabel()
    for plot in (glvm.plot_loadings, glvm.plot_paths):
        numbers = [string for string in written(plot(fit)) if "." in string]
        assert numbers == [f"{value:z.2f}" for value in fit.loadings()["F1"]]
    with pytest.raises(glvm.ModelError, match="at most 40"):
        glvm.plot_residuals(fit, data.columns)


@pytest.mark.filterwarnings("error")
def test_many_long_names_stay_text_in_files_and_whole_in_images(monkeypatch):
    names = [f"${i} for the question of whether – ça va" for i in range(70)]
    family, truth = glvm.Normal(names), {"mu[*, *]": 1, "sigma[*, *]": 0}
    fit = held(glvm.Model(None, family).simulate(truth, 20, random_seed=1), family, truth=truth)
    for plot in (glvm.plot_paths, glvm.plot_loadings):
        assert set(names) <= set(written(plot(fit)))

    def ink_left_of_the_map():
        figure = glvm.plot_loadings(fit)
        figure.canvas.draw()
        ink = (
            1
            - np.asarray(figure.canvas.buffer_rgba())[:, : int(figure.axes[0].bbox.x0) - 1, 0] / 255
        )
        assert not ink[:, 0].any()
        return ink.sum()

    outlines = ink_left_of_the_map()
    monkeypatch.setattr(labels, "_MANY_LETTERS", np.inf)
    assert outlines == pytest.approx(ink_left_of_the_map(), rel=0.15)


@pytest.mark.parametrize("options", [{}, {"figsize": (16, 12), "dpi": 50}])
@pytest.mark.parametrize("name", ["conditional", "marginal", "residuals", "loadings"])
def test_fixed_labels_clear_the_ticks_and_stay_in_the_figure(mixed, name, options):
    with plt.rc_context({"axes.titlelocation": "left"}):
        figure = getattr(glvm, f"plot_{name}")(mixed[2], figure_kwargs=options)
    figure.canvas.draw()
    for ax in figure.axes:
        (title,) = (t for t in ax.get_children() if isinstance(t, plt.Text) and t.get_text())
        ticks = [tick.get_window_extent() for tick in ax.get_xticklabels() + ax.get_yticklabels()]
        for label in (title, ax.xaxis.label, ax.yaxis.label):
            if label.get_text():
                box = label.get_window_extent()
                assert label is title or not box.count_overlaps(ticks)
                assert all(figure.bbox.contains(*corner) for corner in box.corners())
        assert title.get_window_extent().y0 > (ax.xaxis.get_tightbbox() or ax.bbox).y1


def test_many_panels_share_legends_only_where_categories_agree():
    names = [f"y{i}" for i in range(9)]
    truth = {"mu[*, *]": 1, "cut[*, 0]": -1, "cut[*, 1]": 1}
    model = glvm.Model(None, glvm.Ordinal(names, categories=range(3)))
    data = model.simulate(truth, 300, random_seed=1).astype(int)
    fit = glvm.Model(data.assign(y4=data["y4"] + 1), glvm.Ordinal(names)).fit(progressbar=False)
    figure = glvm.plot_conditional(fit)
    assert [k for k, ax in enumerate(figure.axes) if ax.get_legend()] == [0, 3, 4, 5, 6]
    figure = glvm.plot_conditional(fit, [name for name in names if name != "y4"])
    assert texts(figure.legends[0]) - {""} == {"0", "1", "2"}
    assert [ax.get_xlabel() for ax in figure.axes] == [""] * 5 + ["F1"] * 3


@pytest.fixture(scope="module")
def nine():
    """Items with the same categories, but for the fifth's names."""
    names = [f"y{i}" for i in range(9)]
    data = glvm.Model(None, glvm.Bernoulli(names)).simulate({"mu[*, *]": 1}, 300, random_seed=1)
    data["y4"] = data["y4"].map({0: "no", 1: "yes"})
    others = glvm.Bernoulli([name for name in names if name != "y4"])
    model = glvm.Model(data, others, glvm.Bernoulli("y4", categories=["no", "yes"]))
    return names, model.fit(progressbar=False)


def test_a_panel_without_numbers_follows_the_one_that_has_them(nine):
    axes = glvm.plot_marginal(nine[1], nine[0]).axes
    assert [k for k, ax in enumerate(axes) if ax.get_xticklabels()] == [1, 4, 6, 7, 8]
    assert all(ax.get_yticklabels() for ax in axes)
    axes = glvm.plot_conditional(nine[1], nine[0]).axes
    assert [k for k, ax in enumerate(axes) if ax.get_yticklabels()] == [0, 3, 6]
    axes[1].set(xlim=(0, 1), ylim=(0, 0.5))
    assert (axes[7].get_xlim(), axes[0].get_ylim()) == ((0, 1), (0, 0.5))


def test_a_far_residual_widens_only_its_own_panel():
    family, truth = glvm.Normal([f"y{i}" for i in range(9)]), {"mu[*, *]": 0.1, "sigma[*, *]": 0}
    data = glvm.Model(None, family).simulate(truth, 200, random_seed=1)
    data.loc[0, "y4"] = 30
    axes = glvm.plot_residuals(held(data, family, truth=truth), random_seed=0).axes
    assert [k for k, ax in enumerate(axes) if ax.get_ylim()[1] > 25] == [4]
    assert all(ax.get_yticklabels() for ax in axes[3:6])


@pytest.mark.parametrize("options", [{}, {"bbox_inches": "tight", "dpi": 60}])
def test_saving_gives_the_image_of_matplotlibs_own_figure(nine, options):
    images = []
    for kind in ({}, {"FigureClass": plt.Figure}):
        figure = glvm.plot_marginal(nine[1], figure_kwargs=kind)
        figure.savefig(file := io.BytesIO(), format="raw", **options)
        images.append(file.getvalue())
    assert images[0] == images[1]


def test_panels_are_laid_out_as_if_measured_twice_after_any_change(nine):
    places = []
    for is_settled in (True, False):
        figure = glvm.plot_marginal(nine[1])
        for ax in figure.axes:
            ax.is_settled = is_settled
        figure.canvas.draw()
        figure.set_size_inches(7, 9)
        figure.axes[0].set_title("two\nlines", fontsize=30)
        figure.canvas.draw()
        places.append([ax.bbox.get_points() for ax in figure.axes])
    np.testing.assert_allclose(*places, atol=1)


def test_residuals_sample_those_who_answered_and_say_so(normal, monkeypatch):
    data = normal[0].assign(a=normal[0]["a"].head(100))
    fit = glvm.Model(data, glvm.Normal(list("abc"))).fit(progressbar=False)
    assert not glvm.plot_residuals(fit).get_supxlabel()
    monkeypatch.setattr(respondents, "_MOST_SAMPLED", 50)
    figure = glvm.plot_residuals(fit, "a")
    assert figure.get_supxlabel() == "A random sample of 50 of the 100 who answered."
    assert len(figure.axes[0].lines[0].get_xdata()) == 50


def test_a_fit_without_data_plots_what_needs_no_respondents(awkward, tmp_path):
    awkward[1].save(tmp_path / "fit.nc", include_data=False)
    loaded = glvm.load(tmp_path / "fit.nc")
    for name in ("conditional", "information", "loadings", "paths", "diagnostics"):
        assert getattr(glvm, f"plot_{name}")(loaded).axes[0].has_data()
    for plot in (glvm.plot_marginal, glvm.plot_residuals):
        with pytest.raises(glvm.DataError):
            plot(loaded)


def test_paths_tell_shapes_apart_and_explain_curves(normal):
    family = glvm.SinhArcsinh(list("abc"), mu=". + I(F1**2)", sigma=".", nu=".", tau=".")
    names = glvm.Model(normal[0], family).labels
    figure = glvm.plot_paths(held(normal[0], family, truth=dict.fromkeys(names, 0.2)))
    assert {"shape (nu)", "shape (tau)"} <= texts(figure)
    assert len(arrows(figure)) == 4
    assert figure.get_supxlabel().startswith("~ marks")


def test_marginals_need_the_same_answers(normal):
    frames = {"all": normal[0], "reversed": normal[0][::-1], "half": normal[0].head(200)}
    family = glvm.Normal(list("abc"))
    fits = {name: glvm.Model(f, family).fit(progressbar=False) for name, f in frames.items()}
    with pytest.raises(glvm.ModelError, match="'half' was fitted to other answers"):
        glvm.plot_marginal(fits)


@pytest.mark.parametrize("name", plots.__all__)
def test_plots_refuse_what_is_not_a_fit(normal, name):
    model = glvm.Model(normal[0], glvm.Normal(list("abc")))
    for wrong in (model, normal[1].trace, {"a": model}):
        with pytest.raises(glvm.ModelError, match=r"takes (one|a) fit"):
            getattr(glvm, name)(wrong, *[[1]] * (name == "plot_scores"))


@pytest.mark.parametrize("plot", [glvm.plot_loadings, glvm.plot_paths, glvm.plot_residuals])
def test_a_figure_survives_pickling(plot):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 8))).add_prefix("y")
    frame += np.random.default_rng(1).normal(size=(100, 1))
    figure = plot(glvm.Model(frame, glvm.Normal()).fit(progressbar=False))
    images = io.BytesIO(), io.BytesIO()
    for own, image in zip((figure, pickle.loads(pickle.dumps(figure))), images, strict=True):
        own.savefig(image, format="raw")
    assert images[0].getvalue() == images[1].getvalue()
