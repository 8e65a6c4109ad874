import datetime as dt
import re
import subprocess
import sys
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from tables import classes, plain

from fastboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastboost.plotting import (
    AdaBoostErrorDisplay,
    HistoryDisplay,
    ImportanceDisplay,
    MarginDisplay,
    ResidualDisplay,
    RoundDisplay,
    TreeDisplay,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# The worked example of three rounds, with a second feature that is of no use.
SIX = np.column_stack([np.arange(1.0, 7), np.zeros(6)]), np.array([1, 1, -1, -1, 1, 1])
FOUR = np.arange(1.0, 5)[:, None], np.array([1.0, 3, 2, 6])


@pytest.fixture(autouse=True)
def _close_figures():
    plt.close("all")
    yield
    plt.close("all")


@pytest.fixture
def worked():
    return AdaBoostClassifier(n_estimators=3, criterion="error").fit(*SIX)


@pytest.fixture
def lecture():
    settings = {"learning_rate": 1.0, "max_depth": 1, "min_samples_leaf": 1, "init": "zero"}
    return GradientBoostingRegressor(n_estimators=3, **settings).fit(*FOUR)


def curves(display):
    return {line.get_label(): line.get_ydata() for line in display.ax_.lines}


def texts(display):
    display.figure_.canvas.draw()
    return [text.get_text() for text in display.figure_.findobj(Text)]


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_matplotlib_is_optional():
    hidden = "import sys; sys.modules['matplotlib'] = None; import fastboost; print('imported')"
    result = run(f"{hidden}; import fastboost.plotting")
    assert result.stdout == "imported\n"
    assert result.stderr.endswith("needs matplotlib: pip install matplotlib\n")
    assert run("import fastboost, sys; print('matplotlib' in sys.modules)").stdout == "False\n"


def test_history_draws_training_and_validation_figures(worked, lecture):
    assert_allclose(
        curves(HistoryDisplay.from_estimator(lecture))["train_loss"], [1 / 4, 1 / 12, 1 / 36]
    )
    X, y = plain()
    model = GradientBoostingRegressor(n_estimators=5).fit(X[:300], y[:300], X_val=X, y_val=y)
    display = HistoryDisplay.from_estimator(model)
    np.testing.assert_equal(curves(display), model.history_)
    assert_array_equal(display.ax_.lines[1].get_xdata(), [1, 2, 3, 4, 5])
    assert list(curves(HistoryDisplay.from_estimator(worked))) == ["train_error"]
    assert list(curves(HistoryDisplay.from_estimator(worked, names="alpha"))) == ["alpha"]
    assert list(curves(HistoryDisplay.from_estimator(AdaBoostRegressor().fit(X, y)))) == ["epsilon"]


def test_the_five_curves_of_the_worked_example(worked):
    test = {"X_test": [[0, 0], [3, 0]], "y_test": [1, 1], "sample_weight_test": [3, 1]}
    drawn = curves(AdaBoostErrorDisplay.from_estimator(worked, *SIX, **test))
    assert_allclose(drawn["learner's own error"], [1 / 3, 1 / 3, 1 / 3])
    assert_allclose(drawn["learner's weighted error"], [1 / 3, 1 / 4, 1 / 6])
    assert_allclose(drawn["bound on training error"], [0.9428, 0.8165, 0.6086], atol=1e-4)
    assert_allclose(drawn["training error"], [1 / 3, 1 / 3, 0])
    assert_allclose(drawn["test error"], [0, 1 / 4, 1 / 4])
    assert len(curves(AdaBoostErrorDisplay.from_estimator(worked, *SIX))) == 4


LEARNERS = [{}, {"max_depth": 2}, {"resample": True}, {"estimator": KNeighborsClassifier(25)}]


@pytest.mark.parametrize("learner", LEARNERS, ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_adaboost_displays_agree_with_any_model(learner, n_classes):
    X, y = plain(200, 2)
    y, weights = np.array(["a", "b", "c"])[classes(y, n_classes)], np.arange(200) % 3
    model = AdaBoostClassifier(n_estimators=8, random_state=0, **learner).fit(X, y, weights)

    errors = AdaBoostErrorDisplay.from_estimator(
        model, X, y, sample_weight=weights, X_test=X, y_test=y, sample_weight_test=weights
    )
    assert errors.own_error[0] == pytest.approx(errors.weighted_error[0])
    assert_allclose(errors.test_error, errors.train_error)
    assert_allclose(
        MarginDisplay.from_estimator(model, X, y).margins[-1], model.margins(X, y), atol=1e-12
    )

    display = RoundDisplay.from_estimator(model, X, y, sample_weight=weights, grid_resolution=20)
    for round_, shares in zip(display.rounds, display.weights, strict=True):
        wrong = model.estimators_[round_ - 1].predict(X) != y
        assert shares[wrong].sum() == pytest.approx(model.history_["epsilon"][round_ - 1])
    plane = [(x, y) for y in display.grid[1] for x in display.grid[0]]
    assert_array_equal(model.classes_[display.votes[-1].ravel()], model.predict(plane))


def test_margins_of_the_worked_example(worked):
    display = MarginDisplay.from_estimator(worked, *SIX, rounds=[1, 3])
    first, last = display.ax_.lines
    assert_allclose(first.get_xdata()[1:-1], [-1, -1, 1, 1, 1, 1])
    leads = np.log(np.repeat([6 / 5, 10 / 3, 15 / 2], 2)) / 2
    assert_allclose(last.get_xdata()[1:-1], leads / worked.history_["alpha"].sum())
    assert_allclose(last.get_ydata()[1:-1], np.arange(1, 7) / 6)


def test_rounds_show_the_weights_the_cut_and_the_boundary(worked):
    display = RoundDisplay.from_estimator(worked, *SIX)
    weights = [[1] * 6, [1, 1, 2, 2, 1, 1], [1, 1, 2, 2, 3, 3]]
    cuts = [[], [[2.5], [2.5]], [[4.5], [2.5, 4.5]]]
    for ax, expected, places in zip(display.ax_, weights, cuts, strict=True):
        *outlines, points = ax.collections
        assert_array_equal(points.get_offsets(), SIX[0])
        assert_allclose(points.get_sizes() / points.get_sizes()[0], expected)
        drawn = [np.unique(line.get_paths()[0].vertices[:, 0].round(1)) for line in outlines]
        assert [list(xs) for xs in drawn] == places


def test_foreign_learners_get_the_columns_of_the_fit():
    X, y = plain(100, 2)
    X = pd.DataFrame(X, columns=["a", "b"])
    model = AdaBoostClassifier(n_estimators=2, estimator=LogisticRegression()).fit(X, y > 0)
    wider = X.assign(y=y)[["y", "b", "a"]]
    own = AdaBoostErrorDisplay.from_estimator(model, wider, y > 0).own_error
    assert_allclose(own, [1 - learner.score(X, y > 0) for learner in model.estimators_])
    cut = RoundDisplay.from_estimator(model, wider, y > 0).learners[0]
    assert (cut[:, 0].max(), cut[:, -1].min()) == (0, 1)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_rounds_find_columns_by_name(library):
    X, y = plain(100, 2)
    X[:5, 1] = np.nan, np.inf, -np.inf, np.nan, np.nan
    model = AdaBoostClassifier().fit(library({"a": X[:, 0], "b": X[:, 1]}), y > 0)
    display = RoundDisplay.from_estimator(
        model, library({"y": y, "b": X[:, 1], "a": X[:, 0]}), y > 0
    )
    assert_array_equal(display.points, X)
    assert display.rounds == [1, 4, 14, 50]
    assert np.isfinite(display.grid).all()
    assert (display.ax_[0].get_xlabel(), display.ax_[0].get_ylabel()) == ("a", "b")


@pytest.mark.parametrize("container", [sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_rounds_take_tables_without_names(container):
    X, y = plain(100, 2)
    X[::2] = 0
    model = AdaBoostClassifier().fit(container(X), y > 0)
    assert_array_equal(RoundDisplay.from_estimator(model, container(X), y > 0, rounds=2).points, X)


def test_residuals_of_the_worked_example(lecture):
    display = ResidualDisplay.from_estimator(lecture, *FOUR)
    scores = [[2, 2, 2, 6], [1, 7 / 3, 7 / 3, 19 / 3], [4 / 3, 8 / 3, 2, 6]]
    for ax, score in zip(display.ax_, scores, strict=True):
        expected = np.column_stack([FOUR[0], FOUR[1] - score])
        assert_allclose(ax.collections[0].get_offsets(), expected, atol=1e-9)
    assert display.ax_[0].get_title() == "Round 1: RMSE 0.707"
    assert len({ax.get_ylim() for ax in display.ax_}) == 1
    shifted = ResidualDisplay.from_estimator(lecture, *FOUR, offset=np.ones(4))
    assert_allclose(shifted.residuals, display.residuals - 1, atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        AdaBoostRegressor(n_estimators=5, random_state=0),
        AdaBoostRegressor(n_estimators=2, estimator=LinearRegression(), random_state=0),
        GradientBoostingRegressor(n_estimators=5, estimator=LinearRegression()),
    ],
    ids=str,
)
def test_residuals_of_any_boosted_regressor_lie_along_the_target(model):
    X, y = plain()
    display = ResidualDisplay.from_estimator(model.fit(X, y), X, y)
    drawn = display.ax_[-1].collections[0].get_offsets()
    assert_allclose(drawn, np.column_stack([y, y - model.predict(X)]))


def test_residuals_lie_along_dates():
    X = pd.DataFrame({"n": np.arange(60), "day": pd.date_range("2024-01-01", periods=60)})
    X.loc[3, "day"] = pd.NaT
    model = GradientBoostingRegressor(n_estimators=2).fit(X, X["n"])
    display = ResidualDisplay.from_estimator(model, X, X["n"], feature="day")
    assert_array_equal(display.x, X["day"])
    assert "Feb" in texts(display)


def test_importances_go_from_the_top_down():
    X, y = plain()
    X = pd.DataFrame(X[:, ::-1], columns=list("abcd"))
    model = RandomForestRegressor(n_estimators=10, oob_importance=True, random_state=0).fit(X, y)
    for kind, values in ("splits", model.feature_importances_), ("oob", model.oob_importances_):
        ax = ImportanceDisplay.from_estimator(model, kind=kind, top=3).ax_
        expected = pd.Series(values, X.columns).nlargest(3)
        assert [bar.get_width() for bar in ax.patches] == list(expected)
        assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.index)
        assert ax.yaxis_inverted()


def test_the_trees_of_the_worked_examples(worked, lecture):
    def words(model, tree):
        display = TreeDisplay.from_estimator(model, tree=tree)
        assert {node.text for node in display.nodes} < set(texts(display))
        return [(node.text, node.n_rows) for node in display.nodes]

    assert words(worked, 0) == [("class 1", 6)]
    assert words(worked, 1) == [("x0 ≤ 2.5", 6), ("class 1", 2), ("class -1", 4)]
    assert words(lecture, 1) == [("x0 ≤ 1.5", 4), ("-1", 1), ("+0.3333", 3)]


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(max_depth=2),
        RandomForestRegressor(n_estimators=3, max_depth=2, max_features=None, bootstrap=False),
        AdaBoostRegressor(n_estimators=1, max_depth=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_regression_leaf_shows_its_trees_prediction(model):
    X, y = plain(200, 1)
    nodes = TreeDisplay.from_estimator(model.fit(X, y + 50)).nodes
    shown = {node.number: float(node.text) for node in nodes if not node.children}
    leaves = model.apply(X).reshape(200, -1)[:, 0]
    assert_allclose([shown[leaf] for leaf in leaves], model.predict(X), rtol=1e-3)


def test_a_forests_leaf_shows_its_class_and_share():
    X, y = [[0]] * 4 + [[1]] * 5, list("aaab" + "cccab")
    model = RandomForestClassifier(n_estimators=3, bootstrap=False).fit(X, y)
    display = TreeDisplay.from_estimator(model, tree=2)
    assert [node.text for node in display.nodes[1:]] == ["class a: 75%", "class c: 60%"]
    several = np.column_stack([np.array(y) == "a", np.array(y) == "c"])
    for model in DecisionTreeClassifier(), DecisionTreeRegressor():
        nodes = TreeDisplay.from_estimator(model.fit(X, several)).nodes
        assert [node.text for node in nodes[1:]] == ["0.75, 0", "0.2, 0.6"]


def test_a_title_names_the_round_and_the_class():
    X, y = plain()
    for labels, expected in (y > 0, "5: .* class True"), (classes(y, 3) + 7, "2: .* class 8"):
        model = GradientBoostingClassifier(n_estimators=5).fit(X, labels)
        assert re.fullmatch(f"Round {expected}", TreeDisplay.from_estimator(model, tree=4).title)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_learner_with_a_negative_vote_shows_its_own_answers(n_classes):
    X, y = plain(30, 2)
    y = np.arange(30) % n_classes
    model = AdaBoostClassifier(n_estimators=300, resample=True, random_state=0).fit(X, y)
    worst = int(model.history_["alpha"].argmin())
    assert model.history_["alpha"][worst] < 0
    answers = model.estimators_[worst].predict(X)
    shown = {node.number: node.text for node in TreeDisplay.from_estimator(model, tree=worst).nodes}
    assert [shown[leaf] for leaf in model.apply(X)[:, worst]] == [f"class {a}" for a in answers]
    own = AdaBoostErrorDisplay.from_estimator(model, X, y).own_error
    assert own[worst] == pytest.approx(np.mean(answers != y))


DAY, HOUR = dt.datetime(2024, 2, 28), dt.timedelta(hours=1)


@pytest.mark.parametrize(
    ("low", "high", "question"),
    [
        (12_345_678, 12_345_679, "c ≤ 12345678.5"),
        (1e-9, 2e-9, "c ≤ 1.5e-09"),
        (1.0, None, "c is not missing"),
        (DAY.date(), (DAY + 48 * HOUR).date(), "c ≤ 2024-02-29"),
        (DAY, DAY + HOUR, "c ≤ 2024-02-28 00:30"),
        (
            DAY.replace(tzinfo=dt.UTC),
            DAY.replace(hour=2, tzinfo=dt.UTC),
            "c ≤ 2024-02-28 01:00 UTC",
        ),
        (-2 * HOUR, -HOUR, "c ≤ -1:30:00"),
        (dt.time(9), dt.time(10), "c ≤ 9:30:00"),
    ],
)
def test_a_threshold_is_in_its_columns_terms(low, high, question):
    X, y = pl.DataFrame({"c": [low, high] * 30}), [0, 1] * 30
    for model in AdaBoostClassifier(), GradientBoostingRegressor(), DecisionTreeClassifier():
        assert TreeDisplay.from_estimator(model.fit(X, y)).nodes[0].text == question


@pytest.mark.parametrize("like", ["Oslo", "Rome"])
def test_levels_and_missing_values_go_where_the_picture_says(like):
    cities = ["Oslo", "Lima", "Rome", "Kyiv", None]
    X = pd.DataFrame({"city": cities * 40})
    y = X["city"].fillna(like).isin(["Oslo", "Lima"])
    for model in AdaBoostClassifier(), GradientBoostingClassifier(), DecisionTreeClassifier():
        root = TreeDisplay.from_estimator(model.fit(X, y)).nodes[0]
        yes, no = root.children
        expected = [yes if city in root.text else no for city in cities[:-1]]
        expected += [child for child in root.children if "missing" in child.branch]
        assert model.apply(X).reshape(200, -1)[:5, 0].tolist() == [n.number for n in expected]


def test_many_levels_are_counted():
    X = pd.DataFrame({"c": list("abcdefghijklmn") * 20})
    root = TreeDisplay.from_estimator(AdaBoostClassifier().fit(X, X["c"] < "h")).nodes[0]
    assert root.text in ("c in {a, b, c, d, … 3 more}", "c in {h, i, j, k, … 3 more}")


def test_a_deep_tree_is_cut_short():
    model = DecisionTreeRegressor().fit(*plain(1000))
    nodes = TreeDisplay.from_estimator(model, max_depth=2).nodes
    assert len(nodes) == 7
    assert sum(int(node.text.split()[1]) for node in nodes[3:]) == 1000
    with pytest.raises(ValueError, match=r"too large to draw whole. Set max_depth=\d+ or less"):
        TreeDisplay.from_estimator(model, max_depth=None)


@pytest.mark.parametrize("size", [None, (6, 6), (14, 4)])
def test_a_trees_boxes_hold_their_text_and_do_not_overlap(size):
    X, y = plain()
    X = pd.DataFrame(X, columns=["a long name " * 9, "i", "some name", "x"])
    ax = size and plt.subplots(figsize=size)[1]
    display = TreeDisplay.from_estimator(DecisionTreeRegressor().fit(X, y), ax=ax)
    display.figure_.canvas.draw()
    boxes = [patch.get_window_extent() for patch in display.ax_.patches]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(display.ax_.bbox.count_contains(box.corners()) == 4 for box in boxes)
    for text in display.ax_.texts:
        if "≤" in text.get_text():
            assert any(box.count_contains(text.get_window_extent().corners()) == 4 for box in boxes)


@pytest.mark.parametrize("name", [r"$\oops$", "$5 to $9", r"a\$b", "_hidden", "two\nlines\t"])
def test_users_text_stays_text(name):
    X, y = plain(100, 2)
    X, labels = pd.DataFrame(X, columns=[name, "b"]), np.where(y > 0, name, "z")
    model = AdaBoostClassifier(n_estimators=3).fit(X, labels)
    by_level = AdaBoostClassifier().fit(pd.DataFrame({"c": np.where(y > 0, name, name * 2)}), y < 0)
    regressor = GradientBoostingRegressor(n_estimators=1).fit(X, y)
    per_class = GradientBoostingClassifier(n_estimators=1).fit(X, np.append(labels[1:], "zz"))
    shown = name.replace("\n", r"\n").replace("\t", r"\t")
    for display, count in [
        (RoundDisplay.from_estimator(model, X, labels, rounds=1), 2),
        (ImportanceDisplay.from_estimator(model), 1),
        (ResidualDisplay.from_estimator(regressor, X, y, feature=name), 1),
        (TreeDisplay.from_estimator(model), 2),
        (TreeDisplay.from_estimator(by_level), 1),
        (TreeDisplay.from_estimator(per_class), 1),
    ]:
        display.figure_.canvas.draw()
        found = [text for text in display.figure_.findobj(Text) if shown in text.get_text()]
        assert len(found) >= count
        assert not any(text.get_parse_math() for text in found)


def test_a_display_draws_again_on_given_axes(worked):
    figure, axes = plt.subplots(2, 2)
    display = HistoryDisplay.from_estimator(worked)
    assert display.plot(axes[0, 0]) is display
    assert (display.ax_, display.figure_) == (axes[0, 0], figure)
    assert_allclose(curves(display)["train_error"], [1 / 3, 1 / 3, 0])
    assert RoundDisplay.from_estimator(worked, *SIX, ax=axes[0, 1]).rounds == [3]
    RoundDisplay.from_estimator(worked, *SIX, ax=axes[1])
    assert [ax.get_title() for ax in axes[1]] == ["Round 1", "Round 3"]
    assert len(plt.get_fignums()) == 2


WITH_ROWS = [AdaBoostErrorDisplay, MarginDisplay, ResidualDisplay, RoundDisplay]


@pytest.mark.parametrize("display", [*WITH_ROWS, HistoryDisplay, ImportanceDisplay, TreeDisplay])
def test_a_wrong_model_is_refused(display, worked):
    rows = SIX if display in WITH_ROWS else ()
    with pytest.raises(
        ValueError, match=r"needs a fitted fastboost .* sklearn's AdaBoostClassifier"
    ):
        display.from_estimator(ensemble.AdaBoostClassifier().fit(*SIX), *rows)
    with pytest.raises(ValueError, match="Pass its last step"):
        display.from_estimator(make_pipeline(worked), *rows)
    unfitted = AdaBoostRegressor() if display is ResidualDisplay else AdaBoostClassifier()
    with pytest.raises(NotFittedError):
        display.from_estimator(unfitted, *rows)


def test_wrong_input_is_refused_before_any_figure_opens(worked, lecture):
    X, y = plain(100)
    text = pd.DataFrame({"a": X[:, 0], "b": np.where(y > 0, "p", "q")})
    forest = RandomForestClassifier(n_estimators=2).fit(*SIX)
    foreign = AdaBoostClassifier(n_estimators=1, estimator=LogisticRegression()).fit(X, y > 0)
    ada, gradient = AdaBoostClassifier, GradientBoostingRegressor
    for message, display, arguments, options in [
        ("has no rounds", HistoryDisplay, [forest], {}),
        ("names must be among", HistoryDisplay, [worked], {"names": ["loss"]}),
        ("ax must be one", HistoryDisplay, [worked], {"ax": []}),
        ("X_test and y_test together", AdaBoostErrorDisplay, [worked, *SIX], {"y_test": [1]}),
        ("y has 2 rows", AdaBoostErrorDisplay, [worked, SIX[0], [1, 1]], {}),
        ("no such class", MarginDisplay, [worked, SIX[0], SIX[1] + 1], {}),
        ("from 1 to 3", MarginDisplay, [worked, *SIX], {"rounds": [0]}),
        ("from 1 to 3", RoundDisplay, [worked, *SIX], {"rounds": 4}),
        ("an Axes for each", RoundDisplay, [worked, *SIX], {"rounds": [1, 2], "ax": [None]}),
        ("an Axes for each", RoundDisplay, [worked, *SIX], {"ax": []}),
        ("this has 4", RoundDisplay, [foreign, X, y > 0], {}),
        ("two numeric features", RoundDisplay, [ada().fit(text, y > 0), text, y > 0], {}),
        ("an index below 1", ResidualDisplay, [lecture, *FOUR], {"feature": "a"}),
        ("is categorical", ResidualDisplay, [gradient().fit(text, y), text, y], {"feature": "b"}),
        ("one target", ResidualDisplay, [gradient().fit(X, X), X, X], {}),
        ("oob_importance=True", ImportanceDisplay, [forest], {"kind": "oob"}),
        ("top must be", ImportanceDisplay, [forest], {"top": 0}),
        ("has no feature_importances_", ImportanceDisplay, [foreign], {}),
        ("not trees", TreeDisplay, [foreign], {}),
        ("tree must be an integer from 0 to 2", TreeDisplay, [worked], {"tree": 3}),
    ]:
        with pytest.raises(ValueError, match=message):
            display.from_estimator(*arguments, **options)
    assert not plt.get_fignums()


def test_a_tree_of_an_automatic_fit_names_its_derived_columns():
    X = plain(900, 2)[0]
    y = classes(np.sin(3 * (X[:, 0] - X[:, 1])), 3)
    model = GradientBoostingClassifier().fit(X, y, callback=lambda round_, _: round_ == 2)
    shown = texts(TreeDisplay.from_estimator(model, tree=model.chosen_["n_members"] + 3))
    assert "Round 2, member 4: added to the raw scores of the classes" in shown
    assert any(name in text for name in model.chosen_["derived_columns"] for text in shown)
