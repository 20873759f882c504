"""From neighbours to predictions, in free functions over plain arrays."""
