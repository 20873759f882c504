"""Price wine from its neighbours: weights, cross-validation, feature scales and price ranges.

The wines are generated, so the truth is known: the aisle is irrelevant, and the bottle size matters
but comes in units that swamp the other columns.
"""

import numpy as np
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastknn import FeatureScaleSearch, KNeighborsRegressor

COLUMNS = ("rating", "age", "aisle", "size")


def fair_price(rating, age):
    """A wine gains value until its peak, which comes later for good ones, and then spoils."""
    peak = rating - 50
    factor = np.where(age <= peak, 5 * (age + 1) / peak, 5 - (age - peak) / 2)
    return np.maximum(rating / 2 * factor, 0)


def simple_wines(count, rng):
    """Ratings and ages, and prices with 10% noise."""
    rating, age = rng.uniform(50, 100, count), rng.uniform(0, 50, count)
    return np.column_stack([rating, age]), fair_price(rating, age) * rng.uniform(0.9, 1.1, count)


def shop_wines(count, rng):
    """`simple_wines` with an aisle and a bottle size."""
    X, price = simple_wines(count, rng)
    aisle, size = rng.integers(0, 20, count), rng.choice([375, 750, 1500], count)
    return np.column_stack([X, aisle, size]), price * size / 750


def compare_averages(X, y):
    print(f"A wine rated 95, aged 3, is worth {fair_price(95, 3):.2f}")
    splits = ShuffleSplit(100, test_size=0.1, random_state=0)
    for name, model in {
        "plain": KNeighborsRegressor(3),
        "Gaussian": KNeighborsRegressor(3, weights="gaussian", bandwidth=5),
    }.items():
        guess = model.fit(X, y).predict([[95, 3]])[0]
        error = -cross_val_score(model, X, y, cv=splits, scoring="neg_mean_squared_error").mean()
        print(f"  {name:12} average {guess:6.2f}, cross-validated squared error {error:.0f}")


def compare_scales(X, y, new_X, new_y):
    """Print how each scaling does on new wines, and return the model with the genetic one."""
    print("\nWith aisle and bottle size, R2 on new wines")
    knn = KNeighborsRegressor(3)
    for name, scaler in {
        "raw": "passthrough",
        "standardised": StandardScaler(),
        "annealing": FeatureScaleSearch(knn, method="annealing"),
        "genetic": FeatureScaleSearch(knn, method="genetic"),
    }.items():
        model = make_pipeline(scaler, knn).fit(X, y)
        scales = zip(COLUMNS, getattr(scaler, "scales_", ()), strict=False)
        found = "".join(f"  {column} x {scale:.3g}" for column, scale in scales)
        print(f"  {name:12} {model.score(new_X, new_y):.3f}{found}")
    return model


def main():
    rng = np.random.default_rng(0)
    compare_averages(*simple_wines(300, rng))
    scaler, knn = compare_scales(*shop_wines(300, rng), *shop_wines(2000, rng))

    print(f"\nA 750 ml bottle rated 90, aged 20, is worth {fair_price(90, 20):.2f}")
    wine = scaler.transform([[90, 20, 7, 750]])
    for low, high in (0, 80), (80, 120), (120, 160):
        chance = knn.predict_range_proba(wine, low, high)[0]
        print(f"  probability of a price from {low} to {high}: {chance:.2f}")


if __name__ == "__main__":
    main()
