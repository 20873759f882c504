"""What the rest runs on: arrays, threads, and compiling kernels. Nothing here knows of kNN.

Kernels are serial, release the GIL and allocate nothing. numba's own parallel loops are unsafe
after `fork` and under concurrent calls, so callers split the work over threads, and hand in every
array that a kernel writes.
"""
