"""Rows with missing values, under `nan_euclidean`."""
