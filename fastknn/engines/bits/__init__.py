"""Hamming and Jaccard distances on packed bits."""
