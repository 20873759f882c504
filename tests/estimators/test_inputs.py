"""Every usual form of input gives the same answer, and bad input gets a clear error."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import fastknn
from fastknn import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastknn.estimators.labels import encode_labels

rng = np.random.default_rng(0)
X, y = rng.integers(0, 4, (500, 3)).astype(float), rng.integers(0, 3, 500)
COLUMNS = ["a", "b", "c"]
FORMS = {
    "list": lambda x: x.tolist(),
    "uint8": lambda x: x.astype(np.uint8),
    "float16": lambda x: x.astype(np.float16),
    "object": lambda x: x.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=1)[:, ::2],
    "big-endian": lambda x: x.astype(">f8"),
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "masked": np.ma.array,
    "pandas": lambda x: pd.DataFrame(x, columns=COLUMNS),
    "nullable": lambda x: pd.DataFrame(x, columns=COLUMNS).astype({"a": "Int64", "b": "Float32"}),
    "polars": lambda x: pl.DataFrame(x, COLUMNS).cast({"a": pl.Int8}),
}
LABEL_FORMS = {
    "int8": lambda v: v.astype(np.int8),
    "float": lambda v: np.where(v == 0, np.resize([0.0, -0.0], len(v)), v),
    "bool": lambda v: v > 1,
    "text": lambda v: np.array(["bb", "a", "ccc"])[v],
    "bytes": lambda v: np.array([b"bb", b"a", b"ccc"])[v],
    "object": lambda v: np.array(["bb", "a", "ccc"], object)[v],
    "list": lambda v: v.astype(str).tolist(),
    "series": lambda v: pd.Series(v.astype(str)),
    "categorical": lambda v: pd.Series(pd.Categorical.from_codes(v, ["z", "y", "x", "unused"])),
    "nullable": lambda v: pd.Series(v, dtype="Int64"),
    "polars": lambda v: pl.Series(v.astype(str)).cast(pl.Categorical),
    "many": lambda v: np.arange(len(v))[::-1] // 2 * 2**40,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_forms_of_rows(form):
    model = KNeighborsClassifier(weights="distance")
    expected = model.fit(X[50:] % 3, y[50:]).predict_proba(X[:50])
    assert_array_equal(model.fit(form(X[50:] % 3), y[50:]).predict_proba(form(X[:50])), expected)


def test_bool_rows():
    expected = NearestNeighbors().fit(X // 2).kneighbors(X // 2)
    assert_array_equal(NearestNeighbors().fit(X > 1).kneighbors(X > 1), expected)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_rows_keep_their_dtype(form, dtype):
    assert NearestNeighbors().fit(form(X.astype(dtype)))._model.backend.data.dtype == dtype


@pytest.mark.parametrize("form", LABEL_FORMS.values(), ids=LABEL_FORMS)
@pytest.mark.parametrize("count", [50, 5000])
def test_forms_of_labels(form, count):
    labels = form(np.resize(y, count))
    (classes,), codes = encode_labels(labels)
    assert_array_equal(classes, np.unique(np.asarray(labels)), strict=True)
    assert_array_equal(classes[codes], np.asarray(labels))


@pytest.mark.parametrize("count", [50, 5000])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array([0.5, 1]), "continuous"),
        (np.array([np.nan, 1]), "y contains NaN"),
        (np.array(["a", None]), "missing"),
        (np.array([1, np.nan], object), "NaN"),
        (np.array(["a", 1], object), "mixed types"),
        (pd.Series(["a", None], dtype="string"), "missing"),
        (pd.Series(["a", None], dtype="category"), "missing"),
        (pd.Series([1, None], dtype="Int64"), "NaN"),
    ],
)
def test_bad_labels(labels, message, count):
    with pytest.raises(ValueError, match=message):
        encode_labels(labels.repeat(count))


@pytest.mark.parametrize("frame", [FORMS["pandas"](X), FORMS["polars"](X)], ids=["pd", "pl"])
def test_feature_names(frame):
    model = KNeighborsClassifier().fit(frame, y)
    assert model.feature_names_in_.tolist() == COLUMNS
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[COLUMNS[::-1]])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("metric", ["minkowski", "canberra"])
def test_the_model_owns_its_data(metric):
    rows, values, weights, params = X.copy(), y * 1.0, y + 1.0, {"w": np.ones(3)}
    model = KNeighborsRegressor(metric=metric, metric_params=params).fit(rows, values, weights)
    expected = model.predict(X)
    rows[:] = values[:] = weights[::2] = params["w"][0] = 7
    assert_array_equal(model.predict(X), expected)


def test_metric_params_are_untouched():
    params = {"p": 1}
    with pytest.warns(SyntaxWarning):
        model = KNeighborsClassifier(metric_params=params).fit(X, y)
    model.predict_proba(X)
    assert (params, model.effective_metric_) == ({"p": 1}, "manhattan")


def spoiled(value):
    rows = X.copy()
    rows[-1, -1] = value
    return rows


BAD_ROWS = [
    (spoiled(np.nan), "X contains NaN"),
    (spoiled(np.inf), "X contains infinity"),
    (pd.DataFrame(spoiled(np.nan), dtype="Float64"), "X contains NaN"),
    (pd.DataFrame({0: X[:, 0], 1: X[:, 1], 2: "text"}), "(?s)X .*text"),
    (np.ma.masked_equal(X, 0), "X contains masked"),
    (X[0], "(?s)X .*Reshape"),
]


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
@pytest.mark.parametrize(("rows", "message"), [*BAD_ROWS, (X[:, :2], "X has 2 features")])
def test_bad_queries(rows, message, metric):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(metric=metric).fit(X, y).predict(rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(((rows, y), message) for rows, message in BAD_ROWS),
        ((X[:, :2], y[1:]), "X and y have inconsistent"),
        ((X[:, :2], y, -y), "sample_weight must be finite and not negative"),
        ((X[:, :2], y, 0 * y), "all weights at zero"),
        ((X[:, :2], y, y[1:]), "sample_weight has shape"),
    ],
)
def test_a_failed_fit_changes_nothing(arguments, message):
    model = KNeighborsClassifier()
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)
    frame = FORMS["pandas"](X)
    expected, before = model.fit(frame, y + 5).predict(frame), set(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert set(vars(model)) == before
    assert_array_equal(model.predict(frame), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 2.5}, "n_neighbors"),
        ({"weights": "gauss"}, "weights must be"),
        ({"bandwidth": 0}, "bandwidth"),
        ({"tie_break": "random"}, "tie_break"),
        ({"class_weight": "even"}, "class_weight must be"),
        ({"class_weight": {0: -1}}, "none negative"),
        ({"class_weight": {"0": 2}}, "not classes in y"),
        ({"class_weight": dict.fromkeys(range(3), 0)}, "all weights at zero"),
        ({"algorithm": "octree"}, "algorithm must be"),
        ({"metric": "euclid"}, "'euclid' not valid"),
        ({"metric": "cosine", "algorithm": "kd_tree"}, "'cosine' not valid"),
        ({"metric": "hamming", "n_probe": 1}, "n_probe"),
        ({"metric": "seuclidean"}, "'V'"),
        ({"metric": "mahalanobis"}, "'VI'"),
        ({"p": 0}, "p must be"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_probe": 1, "recall": 0.9}, "not both"),
        ({"recall": 95}, "recall must be"),
        ({"n_probe": 1, "algorithm": "brute"}, "n_probe needs"),
        ({"n_clusters": 4, "algorithm": "kd_tree"}, "n_clusters needs"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(**settings).fit(X, y)


def test_k_is_checked_against_the_rows_at_query_time():
    model = KNeighborsClassifier(4).fit(X[:4], y[:4])
    with pytest.raises(ValueError, match="n_neighbors = 5, n_samples_fit = 4"):
        model.kneighbors(X, 5)
    with pytest.raises(ValueError, match="n_neighbors < n_samples_fit"):
        model.predict(None)
    with pytest.raises(ValueError, match="n_neighbors must be at least 1"):
        model.kneighbors(X, 0)


def test_haversine_refuses_degrees():
    with pytest.raises(ValueError, match="radians"):
        NearestNeighbors(metric="haversine").fit([[48.9, 2.4], [51.5, -0.1]])


def test_scikit_learn_loads_only_with_an_estimator():
    assert all(getattr(getattr(fastknn, n), "__name__", n) == n for n in fastknn.__all__)
    code = "import sys; from fastknn import Index; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(fastknn.__file__).parents[1])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint64, np.float16])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "metric", [lambda a, b: ((a - b) * (a - b) * 1000).sum() ** 0.5 / 1000**0.5, "l1", "l2"]
)
def test_narrow_rows_do_not_wrap_in_a_metric(dtype, form, metric):
    if form is sparse.csr_array and dtype is np.float16:
        pytest.skip("SciPy has no such matrix")
    model = NearestNeighbors(n_neighbors=2, metric=metric)
    model.fit(form(np.arange(0, 120, 10, dtype)[:, None]))
    assert_allclose(model.kneighbors(form(np.array([[12]], dtype))), [[[2, 8]], [[1, 2]]])


@pytest.mark.parametrize("repeats", [1, 1000])
@pytest.mark.parametrize("labels", [["a", np.nan, "b", "b"], [1, "a", 2, 2], ("a", None, "b", "b")])
def test_a_list_of_labels_is_not_turned_into_text(labels, repeats):
    with pytest.raises(ValueError, match="missing values"):
        KNeighborsClassifier(1).fit(np.zeros((4 * repeats, 1)), labels * repeats)


@pytest.mark.parametrize(
    "labels",
    [
        pd.DataFrame({"a": y % 2, "b": y // 2}, dtype="Int64"),
        pd.DataFrame({"a": y, "b": y.astype(str)}),
        pd.Series(y, dtype=object),
        y.astype(object),
    ],
)
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        fastknn.RadiusNeighborsClassifier(),
        fastknn.KNeighborsClassifierCV(3),
    ],
)
def test_score_takes_the_labels_that_fit_takes(model, labels):
    hits = (model.fit(X, labels).predict(X) == np.asarray(labels)).reshape(len(X), -1).all(axis=1)
    assert 0 < model.score(X, labels) == hits.mean()
    assert model.score(X, labels, X[:, 0]) == pytest.approx(np.average(hits, weights=X[:, 0]))
    with pytest.raises(ValueError, match="inconsistent"):
        model.score(X[:1], labels)


def test_score_refuses_text_for_numbers():
    with pytest.raises(ValueError, match="mixes label types"):
        KNeighborsClassifier().fit(X, y).score(X, y.astype(str))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("column", [[0, np.nan, 1], [0, None, 1], [0, np.inf, 1], ["x", "y", "z"]])
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(1),
        KNeighborsRegressor(1, metric="canberra"),
        fastknn.KNeighborsRegressorCV(1),
        fastknn.FeatureScaleSearch(KNeighborsRegressor(1), max_evaluations=2),
    ],
)
def test_an_error_names_the_bad_column(model, column, frame):
    column = [float(value) if isinstance(value, int) else value for value in column]
    good, bad = (frame({"age": [1, 2, 3], "town": values}) for values in ([1, 2, 3], column))
    model.fit(good, [0, 1, 1])
    with pytest.raises(ValueError, match="column 'town'"):
        model.fit(bad, [0, 1, 1])
    with pytest.raises(ValueError, match="column 'town'"):
        (model.transform if hasattr(model, "transform") else model.predict)(bad)
