"""The scikit-learn estimators: they validate, call the index and aggregate.

`weighting`, `aggregation` and `labels` are free functions over plain arrays, so that code which
finds neighbours in another way predicts exactly as these estimators do.
"""
