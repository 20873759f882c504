"""Sparse rows, by posting lists."""
