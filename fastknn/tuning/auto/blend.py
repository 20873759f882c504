"""Fitting the blend: which kNN models an automatic model consists of, and with what weights.

A member of the blend is a dict of plain values. Its `voter` is a kNN model of the rows that the
codes of its `fold` encode and its `matrix` maps, and `weight` is its part in every answer.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from fastknn.core.tables import product_table
from fastknn.estimators.warning_filters import keep_warning_filters
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import run, thread_count
from fastknn.tuning.auto import trials
from fastknn.tuning.examples import N_FOLDS, Examples
from fastknn.tuning.progress import progress_bar
from fastknn.tuning.tables.codes import Codes, sources, with_copies_grouped
from fastknn.tuning.tables.columns import Column

_TESTED_ROWS = 2000  # Small tables are split more often, until about so many rows are tested.
_EVENNESS = 20  # Draws the members' weights together, as strongly as so many test rows would.
_LEAST_WEIGHT = 0.03  # A lighter member does not repay its search.


class Blend(NamedTuple):
    codes: list[Codes]  # Of each fold.
    members: list[dict[str, Any]]
    importances: Array
    tested: Examples  # The held-out rows,
    answers: Array  # and what the members that had not seen them answered together.
    tests: list[Array]  # The held-out rows of each fold.
    groups: Array  # Of all rows, with copies joined.


def fit_blend(
    columns: list[Column],
    examples: Examples,
    n_splits: int | None,
    n_rounds: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    verbose: bool,
) -> Blend:
    examples = with_copies_grouped(examples, columns, n_jobs)
    n_splits = n_splits or -(-N_FOLDS * _TESTED_ROWS // len(examples.y))
    splits = examples.folds(rng)[:n_splits]
    folds = [trials.encode_fold(columns, examples, split, rng) for split in splits]
    recipes, threads = trials.RECIPES, thread_count(n_jobs)
    # Threads take whole recipes, each with its own random numbers; those left over go inside.
    inner = max(1, threads // len(recipes))

    def attempt(task: tuple[trials.Recipe, np.random.Generator]) -> trials.Trial:
        return trials.try_recipe(task[0], folds, examples, n_rounds, task[1], inner, advance)

    bar = progress_bar("Learning metrics", len(recipes) * len(folds), verbose)
    with bar as advance, keep_warning_filters:
        results = run(attempt, list(zip(recipes, rng.spawn(len(recipes)), strict=True)), threads)

    tested = examples.take(trials.tested_rows(folds))
    chosen, weights = _choose([trial.candidates for trial in results])
    members, importances = [], np.zeros(len(columns))
    for trial, candidate, weight in zip(results, chosen, weights, strict=True):
        for at, fold in enumerate(folds if weight else ()):
            matrix, share = trial.matrices[at].astype(np.float32), float(weight) / len(folds)
            points = product_table(fold.encoded, matrix.T, n_jobs)
            voter = trials.fit_voter(points, examples, candidate.settings | {"n_jobs": n_jobs})
            members.append({"fold": at, "matrix": matrix, "voter": voter, "weight": share})
            importances += share * _importances(fold, matrix, len(columns))
    answers = np.average([candidate.answers for candidate in chosen], axis=0, weights=weights)
    codes, tests = [fold.codes for fold in folds], [fold.test for fold in folds]
    return Blend(codes, members, importances, tested, answers, tests, examples.groups)


def _choose(offers: list[list[trials.Candidate]]) -> tuple[list[trials.Candidate], Array]:
    """One candidate of each recipe, and their weights.

    A blend averages noise away, so its members often do best with fewer neighbours than alone.
    """
    chosen = [min(candidates, key=lambda c: c.error) for candidates in offers]
    for at, candidates in enumerate(offers):
        weights = _stack([c.residuals for c in chosen])
        others = sum(w * c.residuals for w, c in zip(weights, chosen, strict=True))
        others -= weights[at] * chosen[at].residuals
        if weights[at]:
            errors = [np.square(others + weights[at] * c.residuals).sum() for c in candidates]
            chosen[at] = candidates[np.argmin(errors)]
    return chosen, _stack([c.residuals for c in chosen])


def _stack(residuals: list[Array]) -> Array:
    """The weights, none negative and 1 in all, whose blend has about the least squared error."""
    errors, count = np.stack([part.ravel() for part in residuals]), len(residuals)
    gram = np.einsum("ij,kj->ik", errors, errors)
    gram /= gram.diagonal().min() or gram.max() or 1
    gram += np.eye(count) * _EVENNESS / len(residuals[0])
    # The least w'Gw with a given sum is in proportion to the least w'Gw - 2 sum(w).
    root = np.linalg.cholesky(gram + 1e-12 * np.diag(gram.diagonal()))
    weights = nnls(root.T, np.linalg.solve(root, np.ones(count)))[0]
    weights[weights < _LEAST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def _importances(fold: trials.Fold, matrix: Array, n_columns: int) -> Array:
    """How widely each column of the table spreads the points, as a share of all."""
    rows, source = (
        fold.encoded[fold.test if len(fold.test) > 1000 else fold.train],
        sources(fold.codes),
    )
    spreads = np.zeros(n_columns)
    for column in np.unique(source):
        own = source == column
        spreads[column] = np.sqrt(product_table(rows[:, own], matrix[own].T).var(axis=0).sum())
    return spreads / (spreads.sum() or 1)
