"""The largest inner products of dense rows."""
