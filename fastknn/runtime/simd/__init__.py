"""Explicit vectors for kernels: their arithmetic, their lanes, and loads and stores."""
