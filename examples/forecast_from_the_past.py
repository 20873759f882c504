"""Forecast each day's demand from similar earlier days, and see how much a look ahead flatters.

The series is made up here: a weekly and a yearly cycle, on a level that wanders.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.metrics import mean_absolute_error

from fastknn import Before, KNeighborsRegressor

rng = np.random.default_rng(0)
dates = np.arange("2012-01-01", "2024-01-01", dtype="datetime64[D]")
day = np.arange(len(dates))
demand = 200 + 25 * np.is_busday(dates) + 30 * np.sin(2 * np.pi * day / 365.25)
demand += rng.normal(0, 1, len(day)).cumsum() + rng.normal(0, 4, len(day))

# A day is described by the two weeks before it. Its target is its change from their mean.
history = sliding_window_view(demand[:-1], 14)
level, dates, demand = history.mean(axis=1), dates[14:], demand[14:]
X, y = history - level[:, None], demand - level
model = KNeighborsRegressor(20, weights="gaussian").fit(X, y)

# One call replays all of history. The first day has no past, so its forecast is NaN.
backtest = model.predict(None, among=Before(dates), partial=True)
peeking = model.predict(None)
print(f"Error, same day last week: {mean_absolute_error(demand, history[:, -7]):.2f}")
print(f"Error, from earlier days: {mean_absolute_error(y[1:], backtest[1:]):.2f}")
print(f"Error, peeking at later days: {mean_absolute_error(y[1:], peeking[1:]):.2f}")

# The intervals are calibrated under the same rule.
low, high = model.predict_interval(None, 0.9, among=Before(dates), partial=True)
print(f"The intervals hold {np.mean((low <= y) & (y <= high)):.1%} of the days")

# Sales are reported a month late, say. Then a query's key is the first day that it cannot know.
known = Before(dates, dates[-1:] - np.timedelta64(30, "D"))
forecast = level[-1] + model.predict(X[-1:], among=known)[0]
print(f"\n{dates[-1]}: forecast {forecast:.0f}, actual {demand[-1]:.0f}. The most similar days:")
print(*dates[model.explain(X[-1:], among=known)["row"][:5]])
