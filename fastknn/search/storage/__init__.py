"""Saved indexes: a small versioned part that lasts, and a cache of the search structures."""
