"""What every engine shares: metrics, the float32 space of the filters, codecs and the collector."""
