"""Workers that die, and fits that end early."""

import gc
import itertools
import os
import signal
import time

import pytest
from clusters import assert_same_model, beside, local_cluster, orders, spread
from distributed import Client
from sklearn.base import clone
from tables import classes, plain

from fastboost.dask import GradientBoostingClassifier, GradientBoostingRegressor
from fastboost.dask.placement import Workers

X, Y = orders()
Y = beside(X, Y)
PATIENCE = 60  # seconds, for what should happen at once


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(3) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Not the default one, so that a fit can only use it as it was given."""
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(3, PATIENCE)
        yield client


def kill_a_worker(client):
    """Its nanny starts another."""
    found = client.run(lambda dask_worker: (len(dask_worker.state.actors), os.getpid()))
    os.kill(max(found.values())[1], getattr(signal, "SIGKILL", signal.SIGTERM))


def held(dask_worker):
    shards = [item for item in gc.get_objects() if type(item).__name__ == "Shard"]
    return len(dask_worker.data) + len(dask_worker.state.actors) + len(shards)


def assert_freed(client):
    deadline = time.monotonic() + PATIENCE
    while any(client.run(held).values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.run(held).values())


def test_a_worker_killed_within_a_tree_costs_only_time(client, monkeypatch, caplog):
    ask, calls = Workers.ask, itertools.count()

    def ask_and_kill(self, *requests):
        if next(calls) == 25:
            kill_a_worker(client)
        return ask(self, *requests)

    monkeypatch.setattr(Workers, "ask", ask_and_kill)
    settings = {"n_estimators": 6, "subsample": 0.7, "early_stopping": True, "random_state": 0}
    model = GradientBoostingRegressor(**settings, client=client).fit(spread(X), spread(Y))
    assert "Rebuilding" in caplog.text
    assert_same_model(model, clone(model.to_local()).fit(X, Y))
    assert_freed(client)


def test_an_automatic_fit_to_a_persisted_table_survives_too(client, caplog):
    settings = {"effort": 1, "learning_rate": 1.0, "n_iter_no_change": 2, "max_leaf_nodes": 6}
    model, labels = (
        GradientBoostingClassifier(**settings, client=client),
        beside(X, classes(Y.to_numpy(), 3)),
    )

    def kill(round_, _):
        if round_ == 2:
            kill_a_worker(client)

    model.fit(client.persist(spread(X)), labels, callback=kill)
    assert "Rebuilding" in caplog.text
    assert_same_model(model, clone(model.to_local()).fit(X, labels))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_cancelled_or_failed_fit_frees_the_workers(client, error):
    def fail(round_, _):
        assert any(client.run(held).values())
        raise error

    model = GradientBoostingRegressor(n_estimators=5, client=client)
    with pytest.raises(error) as traceback_that_holds_the_fit:
        model.fit(spread(X), spread(Y), callback=fail)
    assert_freed(client)
    assert traceback_that_holds_the_fit.type is error
    assert not hasattr(model, "n_iter_")


def test_a_shuffled_table_is_held_only_during_the_fit(client):
    table = spread(X.assign(y=Y)).shuffle("a", shuffle_method="tasks")
    model = GradientBoostingRegressor(n_estimators=2, client=client)
    for _ in range(2):
        model.fit(table, "y")
        assert_freed(client)


def test_an_error_on_the_workers_reaches_the_user(client):
    model = GradientBoostingRegressor(
        n_estimators=60, max_leaf_nodes=2, learning_rate=1000, client=client
    )
    with pytest.raises(ValueError, match="lower learning_rate"):
        model.fit(spread(X), spread(Y))
    assert_freed(client)


def test_it_works_through_the_scheduler(cluster):
    X, y = plain(2000)
    with Client(cluster, direct_to_workers=False):
        model = GradientBoostingRegressor(n_estimators=3).fit(spread(X), spread(y))
    assert_same_model(model, clone(model.to_local()).fit(X, y))


def test_it_works_with_a_worker_in_this_process(monkeypatch):
    # Such a cluster takes no host, and would look for an outward interface to name itself by.
    monkeypatch.setattr("distributed.utils._get_ip", lambda *_, **__: "127.0.0.1")
    X, y = plain(2000)
    with local_cluster(1, processes=False) as cluster, Client(cluster):
        model = GradientBoostingRegressor(n_estimators=3).fit(spread(X), spread(y))
    assert_same_model(model, clone(model.to_local()).fit(X, y))


def test_a_fit_needs_a_client():
    with pytest.raises(ValueError, match="no Dask client"):
        GradientBoostingRegressor().fit(spread(X), Y)
    with pytest.raises(ValueError, match=r"client must be a distributed\.Client"):
        GradientBoostingRegressor(client="127.0.0.1:8786").fit(spread(X), Y)
