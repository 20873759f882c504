"""The engines: how each is chosen and built, and how it answers a batch on one thread."""
