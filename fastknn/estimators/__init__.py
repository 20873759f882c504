"""The scikit-learn estimators: they validate, look up neighbours and let them vote.

`backends/` finds the neighbours, and `voting/` turns them into predictions. Neither knows of an
estimator, so tuning and Dask use them too, and predict exactly as these classes do.
"""
