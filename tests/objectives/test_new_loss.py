"""A new loss is one file. Each check runs on a copy of the package that has `trial_loss.py` too."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastboost

HERE = Path(__file__)
TRIAL = {"loss": "trial_normal", "random_state": 0}


def rows(n_rows, seed):
    """With the true mean and deviation, which follow a column each."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    truth = np.column_stack([50 + 8 * X[:, 0], 0.2 + 2 * X[:, 1]])
    return X, rng.normal(*truth.T), truth


def on_the_cpu():
    (X, y, _), (X_new, _, truth) = rows(3000, 0), rows(1000, 1)
    for settings in {"n_estimators": 60, "max_leaf_nodes": 4}, {}:
        model = fastboost.GradientBoostingRegressor(**TRIAL, **settings).fit(X, y)
        assert_allclose(model._model.forest.base, [y.mean(), np.log(y.std())], atol=1e-6)
        errors = np.abs(model.predict(X_new) - truth).mean(axis=0)
        assert (errors < truth.std(axis=0) / 3).all(), errors
        model.save("model")
        assert_array_equal(fastboost.load("model").predict(X_new), model.predict(X_new))


def on_a_gpu():
    import gpus  # noqa: F401  (it chooses a GPU or the simulator)

    sys.setswitchinterval(1e-6)
    X, y, _ = rows(90, 0)
    small = TRIAL | {"n_estimators": 2, "max_leaf_nodes": 3, "max_bins": 9}
    cpu, gpu = (
        fastboost.GradientBoostingRegressor(**small, device=device).fit(X, y).predict(X)
        for device in ("cpu", "cuda")
    )
    assert_allclose(gpu, cpu, rtol=1e-9)


def on_dask():
    from clusters import assert_same_model, local_cluster, spread
    from distributed import Client

    from fastboost.dask import GradientBoostingRegressor
    from fastboost.objectives import OBJECTIVES, Objective

    X, y, _ = rows(1000, 0)
    with local_cluster(2) as cluster, Client(cluster):
        for settings in {"n_estimators": 4}, {}:
            model = GradientBoostingRegressor(**TRIAL, **settings)
            expected = model.to_local().fit(X, y, callback=lambda k, _: k == 4)
            model.fit(spread(X), spread(y), callback=lambda k, _: k == 4)
            assert_same_model(model, expected)
        OBJECTIVES["regressor"]["trial_normal"].needs = Objective.needs  # as if it had not said
        with pytest.raises(ValueError, match=r"trial_normal.*every row in one place"):
            model.fit(spread(X), spread(y))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    package = tmp_path_factory.mktemp("new_loss") / "fastboost"
    shutil.copytree(fastboost.__path__[0], package)
    shutil.copy(HERE.with_name("trial_loss.py"), package / "objectives")
    return package.parent


@pytest.mark.parametrize("check", [on_the_cpu, on_a_gpu, on_dask], ids=lambda check: check.__name__)
def test_a_loss_of_two_outputs_is_one_file(check, folder):
    pytest.importorskip({on_a_gpu: "numba_cuda", on_dask: "distributed"}.get(check, "numba"))
    environment = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{HERE.parents[1]}"}
    subprocess.run([sys.executable, HERE, check.__name__], cwd=folder, env=environment, check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
