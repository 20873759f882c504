"""Price houses from a raw table, and say how sure each price is and which sales it rests on.

Needs pandas. scikit-learn downloads the data: sales in Ames, Iowa, from De Cock (2011), with text,
holes and an identifier left in. To use a table of your own, give a CSV file with the price last.
"""

import sys

import pandas as pd
from sklearn.datasets import fetch_openml
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from fastknn import AutoKNeighborsRegressor, KNeighborsRegressorCV, TableEncoder

houses = pd.read_csv(sys.argv[1]) if sys.argv[1:] else fetch_openml(data_id=42165).frame
prices = houses.pop(houses.columns[-1]).astype(float)
X, X_new, y, y_new = train_test_split(houses, prices, random_state=0)

plain = make_pipeline(TableEncoder(), KNeighborsRegressorCV()).fit(X, y)
print(f"R2 with every column counting alike: {plain.score(X_new, y_new):.3f}")

model = AutoKNeighborsRegressor().fit(X, y)
print(f"R2 with learned metrics: {model.score(X_new, y_new):.3f}")
print("\nThe columns with the most say in which houses are alike:")
print(pd.Series(model.feature_importances_, X.columns).nlargest(8).round(2).to_string())

low, high = model.predict_interval(X_new, coverage=0.9)
print(f"\n90% intervals hold {y_new.between(low, high).mean():.1%} of the held-out prices:")
quotes = {"low": low, "estimate": model.predict(X_new), "high": high, "actual": y_new}
print(pd.DataFrame(quotes).head().round(2))

print("\nThe comparable sales behind the first estimate:")
print(pd.DataFrame(model.explain(X_new.head(1))).head().round(3))
