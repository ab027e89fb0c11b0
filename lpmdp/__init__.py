"""Markov decision processes as linear programs."""

import importlib

_HOMES = "errors model io quantities policy criteria solution evaluation driver analysis".split()


def __getattr__(name):
    if name[0] != "_" and name not in (*_HOMES, "gallery", "pomdp", "plot", "engine", "dp", "lp", "distributed", "testing", "cli"):
        for home in _HOMES:
            try:
                return getattr(importlib.import_module(f"lpmdp.{home}"), name)
            except (ImportError, AttributeError):
                pass
    raise AttributeError(name)
