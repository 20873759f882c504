"""An inverted file (IVF) of k-means cells, and the flat scan that is one with no centres."""
