"""The routes to an optimum. Each yields candidates, better ones later, and never a solution."""
