"""Fast, exact k-nearest-neighbour search and prediction."""

from fastknn.search.index import Index

__all__ = ["Index"]
