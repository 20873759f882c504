"""The automatic models: a blend of kNN models, each in a learned metric."""
