"""The automatic models on raw tables, and the learned metric."""

from functools import partial
from statistics import fmean

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastknn
from bench.jobs.search import K
from bench.timing import figures, measure_call, once

SEEDS = (7, 8, 9)  # Of the shuffles, and of the searches whose result is random.


def automatic(X, classes):
    return fastknn.AutoKNeighborsClassifier() if classes else fastknn.AutoKNeighborsRegressor()


def boosting(X, classes):
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    return kind(
        max_iter=1500,
        learning_rate=0.06,
        max_features=0.5,
        categorical_features=X.columns.isin(X.select_dtypes(exclude="number").columns),
        early_stopping=True,
        n_iter_no_change=25,
        random_state=0,
    )


def plain_knn(X, classes):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = make_column_transformer(
        (numbers, list(X.select_dtypes("number"))),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    kind = fastknn.KNeighborsClassifierCV if classes else fastknn.KNeighborsRegressorCV
    return make_pipeline(encoder, kind())


def fit_and_score(make, X, y, Q, y_true):
    """Seconds to fit and to predict, and the error rate or 1 - R²."""
    fitting, model = once(lambda: make(X, y.dtype.kind != "f").fit(X, y))
    asking, score = once(lambda: model.score(Q, y_true))
    return fitting, asking, 1 - score


def over_shuffles(make, split):
    """The means of `fit_and_score`, with the first fifth of each shuffle held out."""
    X, y, fifth = pd.concat([split.Q, split.X]), pd.concat([split.y_true, split.y]), len(split.Q)
    found = []
    for seed in SEEDS:
        rows, targets = (part.sample(frac=1, random_state=seed) for part in (X, y))
        parts = rows[fifth:], targets[fifth:], rows[:fifth], targets[:fifth]
        found.append(fit_and_score(make, *parts))
    return np.mean(found, axis=0).tolist()


def raw_table(contender, split):
    """scikit-learn enters with boosting. Our job also finds the error of a plain, tuned kNN."""
    fitting, asking, error = over_shuffles(automatic if contender.ours else boosting, split)
    result = figures([(fitting, asking)]) | {"error": error}
    if contender.ours:
        plain = over_shuffles(plain_knn, split)[2]
        result |= {"plain error": plain, "error over plain kNN's": error / plain}
    return result


def learn_metric(contender, split):
    """The held-out error of a kNN after `MetricLearner`, a search for scales, or NCA."""
    classes = split.y.dtype.kind != "f"
    knn = (fastknn.KNeighborsClassifier if classes else fastknn.KNeighborsRegressor)(K)
    make, seeds = fastknn.MetricLearner, SEEDS
    if not contender.ours:
        make, seeds = NeighborhoodComponentsAnalysis, SEEDS[:1]  # It draws no random numbers.
    elif "method" in contender.settings:
        make = partial(contender.estimator, "FeatureScaleSearch", estimator=knn)
    seconds, errors = [], []
    for seed in seeds:
        result, learner = measure_call(partial(make(random_state=seed).fit, split.X, split.y))
        knn.fit(learner.transform(split.X), split.y)
        seconds.append(result["seconds"])
        errors.append(1 - knn.score(learner.transform(split.Q), split.y_true))
    return figures([(fmean(seconds), 0)]) | {"error": fmean(errors)}


def many_rows(contender, split, classes):
    """Eight of the columns decide the target: which of them is the largest, or how large it is."""
    y, y_true = (
        rows[:, :8].argmax(axis=1) if classes else rows[:, :8].max(axis=1)
        for rows in (split.X, split.Q)
    )
    automatic(None, classes).fit(split.X[:20_000], y[:20_000])  # Loads the kernels.
    fitting, asking, error = fit_and_score(automatic, split.X, y, split.Q, y_true)
    return figures([(fitting, asking)]) | {"error": error}
