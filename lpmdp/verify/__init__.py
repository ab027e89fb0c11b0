"""The checker: a pure function of the user's model, the question and a `Proof` of plain arrays.

It is all that a certificate trusts. It solves no system, searches no graph, and imports no solver. In reading order:

==================  ===============================================================================================
``proof``           What a proof holds
``arithmetic``      float64 with its rounding, or exact fractions. The rest of the text is the same for both
``transitions``     The few passes over a transition matrix, with their rounding. ``kernels`` has them for large models
``durations``       Decisions that take different times: rates, and averages per unit of a metric
``problem``         The question as rewards on the model, with a memory of events
``exclusion``       The pairs that no competing policy plays
``bounds``          Weak duality under `Discounted`, `Total` and `Average`
``induction``       Backward induction under `Horizon`. ``induction_kernel`` has its greedy pass compiled
``policies``        What a policy earns, and uses of each limit
``ratios``          One expectation divided by another
``check``           The two sides put together, and held to the tolerance. ``verdict`` has what it returns
==================  ===============================================================================================
"""
