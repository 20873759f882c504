"""`python -m fastknn.precompile`: compile the common kernels into the cache ahead of time."""
