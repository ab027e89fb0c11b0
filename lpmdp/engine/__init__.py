"""The numerical primitives that every algorithm is written on."""
