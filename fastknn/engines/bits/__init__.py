"""Hamming and Jaccard distance on bit planes."""
