"""A metric that is learned by gradient descent on the neighbour graph."""
