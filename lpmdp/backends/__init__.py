"""Compiled kernels, their threads, and the sizes from which they are used."""
