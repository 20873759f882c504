"""Price houses with learned feature scales, and say how sure each price is.

Needs pandas. scikit-learn downloads the data: California's block groups in the 1990 census, from
Pace and Barry (1997). To use a table of your own, give a CSV file of numbers with the price last.
"""

import sys

import pandas as pd
from sklearn.datasets import fetch_california_housing
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastknn import FeatureScaleSearch, KNeighborsRegressor, KNeighborsRegressorCV

houses = pd.read_csv(sys.argv[1]) if sys.argv[1:] else fetch_california_housing(as_frame=True).frame
prices = houses.pop(houses.columns[-1])
X, X_new, y, y_new = train_test_split(houses, prices, random_state=0)

plain = make_pipeline(StandardScaler(), KNeighborsRegressor(10)).fit(X, y)
print(f"R2 with standardised columns: {plain.score(X_new, y_new):.3f}")

# Learn how much each column should count, then the best k and weighting at those scales.
scaler = FeatureScaleSearch(KNeighborsRegressor(10)).set_output(transform="pandas").fit(X, y)
scaled, scaled_new = scaler.transform(X), scaler.transform(X_new)
settings = KNeighborsRegressorCV().fit(scaled, y).best_params_
model = KNeighborsRegressor(**settings).fit(scaled, y)
print(f"R2 with learned scales: {model.score(scaled_new, y_new):.3f}, using {settings}")
print("\nThe spread of each column after scaling:")
print((scaled.std() / scaled.std().max()).sort_values(ascending=False).round(2).to_string())

low, high = model.predict_interval(scaled_new, coverage=0.9)
print(f"\n90% intervals hold {y_new.between(low, high).mean():.1%} of the held-out prices:")
quotes = {"low": low, "estimate": model.predict(scaled_new), "high": high, "actual": y_new}
print(pd.DataFrame(quotes).head().round(2))

print("\nThe comparable rows behind the first estimate:")
print(pd.DataFrame(model.explain(scaled_new.head(1))).head().round(3))
