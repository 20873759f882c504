"""From a raw table to rows that can be searched."""
