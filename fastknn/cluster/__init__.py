"""Lloyd's k-means, for `fastknn.kmeans` and for the cells of an inverted file."""
