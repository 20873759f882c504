"""A job takes a contender and a split of data, checks the answers, and returns its figures."""
