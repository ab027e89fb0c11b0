"""Everything that calls CVXPY or HiGHS."""
