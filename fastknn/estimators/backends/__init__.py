"""Finding neighbours: the `Backend` protocol, the pairwise scan, and which backend to use."""
