"""A solution, told to a person."""
