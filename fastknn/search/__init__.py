"""The numeric core: `Index`, its engines and k-means. Nothing here imports scikit-learn.

Engines only filter. Each reported distance comes from the metric's one float64 formula, which is
why the answer does not depend on the engine.
"""
