"""The Bellman operator of one model, in NumPy and on compiled kernels."""
