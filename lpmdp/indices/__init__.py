"""Priority indices of bandit arms: Whittle's for a restless arm, and Gittins's for one that waits."""

from lpmdp.indices.calls import gittins_index, whittle_index

__all__ = ["gittins_index", "whittle_index"]
