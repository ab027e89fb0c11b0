"""Robust MDPs: nature picks each pair's row from a set, against the policy and anew at each step."""
