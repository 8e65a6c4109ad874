"""Arrays of any type and layout, lists, and sparse matrices."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from tables import plain

from fastboost import GradientBoostingRegressor


def read_only(values, folder):
    values = values.copy()
    values.flags.writeable = False
    return values


def memory_mapped(values, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def unaligned(values, folder):
    return np.frombuffer(b"x" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


LAYOUTS = {
    "big-endian": lambda values, _: values.astype(values.dtype.newbyteorder(">")),
    "fortran": lambda values, _: np.asfortranarray(values),
    "every other": lambda values, _: values.repeat(2, axis=0)[::2],
    "reversed": lambda values, _: np.flip(np.flip(values).copy()),
    "list": lambda values, _: values.tolist(),
    "object": lambda values, _: values.astype(object),
    "long double": lambda values, _: values.astype(np.longdouble),
    "read-only": read_only,
    "memory-mapped": memory_mapped,
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_does_not_matter(kind, layout, tmp_path):
    X, y = plain()
    clean = X, kind.target(y) * 1.0, np.random.default_rng(0).uniform(1, 2, 500)
    given = [LAYOUTS[layout](values, tmp_path) for values in clean]
    scores = kind.scores(kind.make().fit(*given), given[0])
    assert_array_equal(scores, kind.scores(kind.make().fit(*clean), X))
    for after, before in zip(given, clean, strict=True):
        assert_array_equal(after, before)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4"])
def test_every_number_type_reads_as_its_values(kind, dtype):
    X, y = plain()
    if np.dtype(dtype).kind in "iu":  # reach both ends of the type's range
        low, high = max(np.iinfo(dtype).min, -(2**52)), min(np.iinfo(dtype).max, 2**52)
        X = np.interp(X, [-2, 2], [low, high])
    X = X > 0 if dtype == "?" else X.astype(dtype)
    assert_array_equal(kind.fit_scores(X, y), kind.fit_scores(X.astype(float), y))


def test_masked_values_are_missing(kind):
    X, y = plain()
    for masked in np.ma.masked_greater(X, 1), np.ma.masked_greater((X * 9).astype(int), 9):
        filled = masked.astype(float).filled(np.nan)
        assert_array_equal(kind.fit_scores(masked, y), kind.fit_scores(filled, y))


def test_a_list_may_mix_numbers_text_and_gaps(kind):
    X, y = plain()
    rows = [
        [None if x > 1 else x, "up" if z > 0 else "down"]
        for x, z in zip(X[:, 1], X[:, 0], strict=True)
    ]
    model = kind.fit(rows, y)
    assert_array_equal(model.is_categorical_, [False, True])
    down, up = (kind.scores(model, [[x, side] for x, _ in rows]) for side in ("down", "up"))
    assert down.mean() < up.mean() - 0.3


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros(4), "Reshape your data"),
        (np.zeros((4, 2, 2)), r"shape \(4, 2, 2\)"),
        (np.zeros((4, 0)), "0 feature"),
        ([[1, 2], [1], [1], [1]], "differ in length"),
        (np.zeros((4, 1), complex), "Complex data"),
        (np.array([[1], [2], [{}], [3]]), r"Column 0 of X .* dict"),
        ("table.csv", "must be a table"),
        (np.broadcast_to(0.0, (2**31, 1)), "the limit is"),
        (sparse.coo_array((4, 2**27)), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_table_is_refused(kind, X, message):
    with pytest.raises(ValueError, match=message):
        kind.make().fit(X, [0, 1, 0, 1])


def mostly_zeros(n_rows=500):
    X, _ = plain(n_rows, 20)
    X[np.random.default_rng(1).random(X.shape) < 0.9] = 0
    return X, X[:, :8].sum(axis=1) + plain(n_rows, seed=2)[1] / 10


def wide_indices(X):
    matrix = sparse.csr_matrix(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def untidy(X):
    """Each entry stored as two halves, out of order, beside stored zeros."""
    n_rows, n_features = X.shape
    indices = np.tile(np.arange(n_features)[::-1], 2 * n_rows)
    data = np.tile(X[:, ::-1] / 2, 2).ravel()
    return sparse.csr_array((data, indices, np.arange(n_rows + 1) * 2 * n_features))


STORES = [np.asarray, sparse.csr_array, sparse.csc_matrix, sparse.coo_array, wide_indices, untidy]


@pytest.mark.parametrize("store", STORES[1:], ids=lambda store: store.__name__)
def test_an_absent_entry_is_zero(kind, store):
    X, y = mostly_zeros()
    X[::50, 0] = np.nan
    expected, given = kind.fit_scores(X, y), store(X)
    model = kind.fit(given, y)
    assert given.nnz == store(X).nnz
    for other in STORES:
        assert_allclose(kind.scores(model, other(X)), expected, atol=1e-9)


def test_sparse_and_dense_share_the_binning_sample(gradient):
    X, y = mostly_zeros(70_000)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    expected = gradient.fit_scores(X, y, weights)
    assert_allclose(gradient.fit_scores(sparse.csr_array(X), y, weights), expected, atol=1e-9)


def test_a_wide_sparse_table_gives_the_dense_model(kind):
    X, y = mostly_zeros()
    wide = np.zeros((500, 5000))
    wide[:, 100::250], wide[np.arange(500), np.arange(1, 5000, 10)] = X, 1
    model, dense = kind.fit(sparse.csr_array(wide), y), kind.fit(wide, y)
    assert_allclose(kind.scores(model, wide), kind.scores(dense, wide), atol=1e-9)
    assert_allclose(model.feature_importances_, dense.feature_importances_, atol=1e-9)


def test_memory_follows_the_stored_entries(kind):
    X, y = mostly_zeros(4000)
    X = X.round()  # so that a wide table's fewer bins still hold every value
    huge = sparse.hstack([sparse.csr_array((4000, 2**20)), sparse.csr_array(X)], "csr")
    settings = kind.accepted(max_features=1.0, resample=False, n_estimators=2)
    expected = kind.fit_scores(sparse.csr_array(X), y, **settings)
    tracemalloc.start()
    scores = kind.fit_scores(huge, y, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # dense, even a byte a cell would be 4 GB
    assert np.corrcoef(scores, expected)[0, 1] > 0.99


def test_an_empty_sparse_table_gives_a_constant():
    y = plain()[1]
    for n_features in 3, 5000:
        X = sparse.csr_array((500, n_features))
        assert_allclose(GradientBoostingRegressor().fit(X, y).predict(X), y.mean())


@pytest.mark.parametrize(
    "stores",
    [
        (np.asarray, sparse.csr_array),
        (sparse.csr_array, np.asarray),
        (sparse.csr_array, sparse.csc_array),
    ],
)
def test_validation_rows_may_be_stored_either_way(stores):
    X, y = mostly_zeros()
    curves = [
        GradientBoostingRegressor(min_samples_leaf=5)
        .fit(train(X[:400]), y[:400], X_val=validation(X[400:]), y_val=y[400:])
        .validation_score_
        for train, validation in [stores, (np.asarray, np.asarray)]
    ]
    assert_allclose(*curves)


def test_a_sparse_table_with_bad_indices_never_reaches_a_kernel(kind):
    X, y = mostly_zeros()
    model, broken = kind.fit(X, y), sparse.csr_array(X)
    broken.indices[5] = 10**9
    with pytest.raises(ValueError, match="ind"):
        model.predict(broken)
    with pytest.raises(ValueError, match="sparse"):
        kind.fit(sparse.csr_array(X), y, categorical_features=[0])


def test_repeated_boolean_entries_are_true_once(kind):
    X = sparse.coo_array((np.ones(300, bool), (np.r_[:100, :200], np.zeros(300, int))), (300, 1))
    y = 1.5 - np.arange(300) // 100
    assert_array_equal(kind.fit_scores(X, y), kind.fit_scores(X.toarray(), y))
