"""The largest inner products, by a scan from the longest rows down."""
