"""Sparse rows, by an inverted index whose 16-bit sums bound every distance."""
