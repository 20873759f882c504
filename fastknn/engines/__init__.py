"""The search structures. Each is a folder behind the protocol of `engine.py`.

Engines only filter. Each reported distance comes from the metric's one float64 formula, which is
why the answer does not depend on the engine.
"""
