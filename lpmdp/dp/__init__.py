"""Dynamic programming on a Bellman operator, and the error bounds that certify its results."""
