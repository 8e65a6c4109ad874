"""The default fit's rules, which need no table."""

from itertools import product

import pytest

from fastboost.auto.rules import TableProfile, for_trial, for_unvalidated, for_validated, n_regrown

SIZES = [32, 300, 5000, 20_000, 300_000, 10**7, 10**9]


def chosen(n_rows=10_000, effort=2, rate="auto", **profile):
    return for_validated(effort, rate, TableProfile(n_rows, **{"hessian": 1.0} | profile))


@pytest.mark.parametrize(("n_rows", "effort"), list(product(SIZES, [1, 2, 3])))
def test_the_choices_fit_the_table(n_rows, effort):
    own = chosen(n_rows, effort)
    assert own.n_members in (1, 2, 4, 8)
    assert own.n_members * own.validation_fraction <= 1  # so no row is held out by two
    assert 2 <= own.validation_fraction * n_rows <= 30_000.01
    assert 4 <= own.max_leaf_nodes <= max(n_rows // own.min_samples_leaf, 4)


def test_a_larger_table_has_larger_trees_and_fewer_boosters():
    leaves, boosters = zip(
        *((c.max_leaf_nodes, c.n_members) for c in map(chosen, SIZES)), strict=True
    )
    assert (list(leaves), list(boosters)) == (sorted(leaves), sorted(boosters, reverse=True))


def test_a_noisy_table_is_fitted_more_gently():
    usual, noisy = chosen(), chosen(is_noisy=True)
    assert noisy.learning_rate < usual.learning_rate
    assert noisy.max_leaf_nodes < usual.max_leaf_nodes
    assert noisy.l2_regularization > usual.l2_regularization


def test_l2_is_at_least_the_hessian_of_one_event():
    assert chosen(60_000, hessian=30 / 60_000, n_events=30).l2_regularization == pytest.approx(1)


def test_only_l2_follows_the_weights():
    usual = chosen()
    assert chosen(hessian=8.0) == usual._replace(l2_regularization=8 * usual.l2_regularization)


def test_a_leaf_holds_as_many_originals_when_rows_have_copies():
    assert chosen(n_copies=4).min_samples_leaf == 4 * chosen().min_samples_leaf


@pytest.mark.parametrize("tail", [0.5, 0.1, 0.01])
def test_a_leaf_has_a_row_beyond_its_quantile(tail):
    assert chosen(tail=tail).min_samples_leaf * tail > 1


def test_a_low_rate_gets_more_rounds_and_patience():
    slow = chosen(rate=0.01)
    assert (slow.learning_rate, slow.n_estimators, slow.n_iter_no_change) == (0.01, 7500, 200)


def test_many_outputs_cost_boosters_and_then_leaves():
    assert chosen(n_outputs=30).n_members < chosen().n_members
    assert chosen(n_outputs=3000).max_leaf_nodes == 16
    assert chosen(needs_one_booster=True).n_members == 1


def test_a_trial_is_quicker_than_its_fit():
    assert for_trial(chosen()).learning_rate > chosen().learning_rate
    assert for_trial(chosen()).max_leaf_nodes < chosen().max_leaf_nodes


def test_without_validation_labels_take_smaller_steps_than_numbers():
    labels, numbers = (for_unvalidated(TableProfile(20, 1.0, n_events=n)) for n in (5, None))
    assert labels.learning_rate < numbers.learning_rate


def test_the_more_was_held_out_the_more_rounds_are_grown_again():
    assert [n_regrown(100, share, False) for share in (0.001, 0.05, 0.5)] == [1, 40, 100]
    assert n_regrown(100, 0.001, is_latest=True) == 100
