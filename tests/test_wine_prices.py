import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastknn import FeatureScaleSearch, KNeighborsRegressor

WINE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "wine_prices.py"))


def test_prices_rise_to_the_peak_and_fall_to_zero():
    prices = WINE["fair_price"](np.full(4, 70.0), np.array([3, 20, 24, 50]))
    np.testing.assert_allclose(prices, [35, 183.75, 105, 0])


@pytest.mark.parametrize("method", ["genetic", "annealing"])
def test_searched_scales_price_new_wines_best_and_ignore_the_aisle(method):
    errors = []
    for seed in range(4):
        rng, knn = np.random.default_rng(seed), KNeighborsRegressor(3)
        (X, y), (new_X, new_y) = (WINE["shop_wines"](count, rng) for count in (300, 2000))
        shuffled = new_X.copy()
        rng.shuffle(shuffled[:, 2])
        found = []
        for scaler in "passthrough", StandardScaler(), FeatureScaleSearch(knn, method):
            model = make_pipeline(scaler, knn).fit(X, y)
            found.append(mean_squared_error(new_y, model.predict(new_X)))
        errors.append([*found, mean_squared_error(new_y, model.predict(shuffled))])
    raw, standardised, searched, with_shuffled_aisle = np.mean(errors, axis=0)
    assert searched < min(raw, standardised)
    assert with_shuffled_aisle < 1.05 * searched
