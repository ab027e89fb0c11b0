"""Policies: what to do in each state, in the user's names."""

from typing import TypeAlias

from lpmdp.policy.layers import Controller
from lpmdp.policy.markov import Policy
from lpmdp.policy.memory import MemoryPolicy
from lpmdp.policy.mixture import Mixture

AnyPolicy: TypeAlias = Policy | MemoryPolicy | Mixture

__all__ = ["AnyPolicy", "Controller", "MemoryPolicy", "Mixture", "Policy"]
