"""Trying one kind of metric: learning it on each split, and choosing k for it on held-out rows."""

from typing import Any, NamedTuple

import numpy as np

from fastknn.core.tables import product_table
from fastknn.estimators.classification import KNeighborsClassifier
from fastknn.estimators.regression import KNeighborsRegressor
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import checkpoint
from fastknn.tuning.examples import Examples, sample
from fastknn.tuning.metric.descent import MOST_TRAIN_ROWS, descend
from fastknn.tuning.metric.linear_map import LinearMap, leading_axes, leading_columns
from fastknn.tuning.progress import Advance
from fastknn.tuning.splits import Split
from fastknn.tuning.tables.codes import Codes, encode, fit_codes, sources, wholes
from fastknn.tuning.tables.columns import Column

_MOST_PIECES = 16  # Of one number. There are fewer where the table would get too wide or large:
_MOST_WIDTH, _MOST_VALUES = 512, 2**27
_MOST_TEST_ROWS = 3000
# Scales alone are slow to learn for more columns than this, so then a few are picked first.
_MOST_SCALED_COLUMNS, _PICKED_COLUMNS = 256, 24
_MOST_LINE_COLUMNS = 48  # Lines through neighbours cost the square of this.
_MATRIX_RATE = 0.08  # Bolder than for one metric alone, since a blend averages the noise away.
_SIZES = (4, 8, 16, 32, 64, 128, 256)  # Of k.
_LINE_SIZES = (32, 64, 128, 256)


class Recipe(NamedTuple):
    """A kind of metric."""

    n_components: int | None  # The most that its matrix gives. None learns scales only.
    warps: bool  # Whether the pieces of a number are learned apart.


RECIPES = (Recipe(32, True), Recipe(32, False), Recipe(8, True), Recipe(None, True))


class Fold(NamedTuple):
    """The whole table, in an encoding that has not seen the test rows."""

    codes: Codes
    encoded: Array
    train: Array
    test: Array


class Candidate(NamedTuple):
    """Settings of a kNN model, and how it does on the test rows of all folds."""

    settings: dict[str, Any]
    answers: Array  # A line holds class shares, or a value and its deviation.
    residuals: Array  # Their squares add up to the weighted Brier score, or the squared error.

    @property
    def error(self) -> float:
        return np.square(self.residuals).sum()


class Trial(NamedTuple):
    """A recipe's matrix for each fold, and the settings that were tried with them."""

    matrices: list[Array]
    candidates: list[Candidate]


def encode_fold(
    columns: list[Column], examples: Examples, split: Split, rng: np.random.Generator
) -> Fold:
    train, test = split
    width = min(_MOST_WIDTH, _MOST_VALUES // len(examples.y))
    n_pieces = int(np.clip(width // len(columns), 1, _MOST_PIECES))
    codes, known = fit_codes([c.take(train) for c in columns], n_pieces, examples.take(train), rng)
    encoded = np.empty((len(examples.y), known.shape[1]), np.float32)
    encoded[train], encoded[test] = known, encode([c.take(test) for c in columns], codes)
    return Fold(
        codes, encoded, sample(train, MOST_TRAIN_ROWS, rng), sample(test, _MOST_TEST_ROWS, rng)
    )


def try_recipe(
    recipe: Recipe,
    folds: list[Fold],
    examples: Examples,
    n_rounds: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    advance: Advance,
) -> Trial:
    matrices, models, queries = [], [], []
    for fold in folds:
        matrices.append(_learn_matrix(recipe, fold, examples, n_rounds, rng, n_jobs))
        points = product_table(fold.encoded[fold.train], matrices[-1].T, n_jobs)
        models.append(fit_voter(points, examples.take(fold.train), {"n_jobs": n_jobs}))
        queries.append(product_table(fold.encoded[fold.test], matrices[-1].T, n_jobs))
        advance(1)
    return Trial(matrices, _try_settings(models, queries, examples, tested_rows(folds)))


def tested_rows(folds: list[Fold]) -> Array:
    return np.concatenate([fold.test for fold in folds])


def fit_voter(points: Array, examples: Examples, settings: dict[str, Any]) -> Any:
    kind = KNeighborsClassifier if examples.has_classes else KNeighborsRegressor
    weights = examples.weights if np.ptp(examples.weights) else None
    return kind(ties="share", **settings).fit(points, examples.y, weights)


def answers_of(
    voter: Any, points: Array, n_classes: int, among: Any = None, with_std: bool = True
) -> Array:
    """A line a point: the share of each class or, with no classes, the value and any deviation.

    A line has NaN if no row is eligible for its point.
    """
    if not n_classes:
        found = voter.predict(points, with_std, among=among, partial=True)
        return np.column_stack(found) if with_std else found[:, None]
    shares = np.zeros((len(points), n_classes))
    # It may lack some classes.
    shares[:, voter.classes_] = voter.predict_proba(points, among=among, partial=True)
    return shares


def _residuals(answers: Array, examples: Examples) -> Array:
    if examples.has_classes:
        errors = answers - (examples.y[:, None] == np.arange(answers.shape[1]))
    else:
        errors = (answers[:, :1] - examples.y[:, None]) / (np.abs(examples.y).max() or 1)
    return errors * np.sqrt(examples.weights / examples.weights.max())[:, None]


def _learn_matrix(
    recipe: Recipe,
    fold: Fold,
    examples: Examples,
    n_rounds: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Array:
    """The matrix that takes the fold's encoded rows to points."""
    rows = np.concatenate([fold.train, fold.test])
    split = np.arange(len(fold.train)), np.arange(len(fold.train), len(rows))
    X, source, whole = fold.encoded[rows], sources(fold.codes), wholes(fold.codes)
    firsts = np.unique(whole, return_index=True)[1]
    has_pieces = len(firsts) < len(whole)
    summed = np.add.reduceat(X, firsts, axis=1) if has_pieces else X
    start = None
    if recipe.n_components:
        start = leading_axes(summed[split[0]], examples.take(fold.train), recipe.n_components)
    elif len(firsts) > _MOST_SCALED_COLUMNS:
        start = leading_columns(summed[split[0]], examples.take(fold.train), _PICKED_COLUMNS)
    warps = recipe.warps and has_pieces
    if warps:  # Each piece starts as its whole would.
        start = (np.eye(len(firsts)) if start is None else start)[whole]
    else:
        X, source = summed, source[firsts]
    metric = LinearMap(source, start, _MATRIX_RATE if recipe.n_components else 0)
    descend(metric, X, examples.take(rows), split, n_rounds, rng, n_jobs)
    return metric.matrix if warps else metric.matrix[whole]


def _try_settings(
    voters: list[Any], queries: list[Array], examples: Examples, tested: Array
) -> list[Candidate]:
    """Each weighting and degree, with ever more neighbours until those no longer help."""
    n_classes = int(examples.y.max()) + 1 if examples.has_classes else 0
    most, truth = min(voter.n_samples_fit_ for voter in voters), examples.take(tested)
    families: list[tuple[dict[str, Any], tuple[int, ...]]] = [
        ({"weights": "gaussian"}, _SIZES),
        ({"weights": "distance"}, _SIZES),
    ]
    if not examples.has_classes:
        families = [(shared | {"degree": 0}, sizes) for shared, sizes in families]
        if max(points.shape[1] for points in queries) <= _MOST_LINE_COLUMNS:
            families.append(({"weights": "gaussian", "degree": 1}, _LINE_SIZES))
    # Under uneven weights few rows count, and a query needs about three of those among its k.
    weights = examples.weights / examples.weights.max()
    least = min(round(3 * np.mean(weights**2) / weights.mean() ** 2), _SIZES[-1])
    results = []
    for shared, sizes in families:
        previous = np.inf
        for k in sorted({min(max(size, least), most) for size in sizes}):
            checkpoint()
            settings = shared | {"n_neighbors": k}
            parts = [
                answers_of(voter.set_params(**settings), points, n_classes)
                for voter, points in zip(voters, queries, strict=True)
            ]
            answers = np.concatenate(parts)
            results.append(Candidate(settings, answers, _residuals(answers, truth)))
            error = results[-1].error
            if error > 0.997 * previous:  # The error falls with k, and then rises or levels off.
                break
            previous = error
    return results
