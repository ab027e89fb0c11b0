"""A draft from the transition table of a Gymnasium toy-text environment."""

import inspect
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.model.by_state import numbers
from lpmdp.model.draft import Draft, starts
from lpmdp.model.listed import draft_from_outcomes, in_natural_order
from lpmdp.model.names import Names, Pairs, plain
from lpmdp.model.outcomes import Outcomes

_STARTS = ("initial_state_distrib", "isd")  # Gymnasium's name, and that of the older Gym
# Gymnasium's own wrappers whose step and reset pass on the states, actions and rewards of an episode unchanged.
_TRANSPARENT = {
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
    "Wrapper",
}


def draft_from_gymnasium(env: Any, start: Any) -> Draft:
    """Reads the table ``P``, whose outcomes are ``(probability, next state, reward, terminated)``.

    ``start`` is the user's own, or ``None``.
    """
    layers = _layers(env)
    core = _table_holder(layers)
    try:
        pairs, rows = _rows(core)
        outcomes = [outcome for row in rows for outcome in row]
        arrival = [next_state for _, next_state, _, _ in outcomes]
        table = numbers([(chance, paid, done) for chance, _, paid, done in outcomes], "the environment's table")
        probability, reward, terminated = table.T.copy()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{type(env if len(layers) == 1 else core).__name__} has no complete table P[state][action] of "
            f"(probability, next state, reward, terminated) over discrete spaces ({error!r}). Describe it with "
            "MDP.from_function."
        ) from None
    states, state, counts = pairs.states, pairs.state, np.array([len(row) for row in rows])
    if isinstance(states[0], str):  # JSON turns a table's keys into text, but not the next states in its lists
        arrival = [name if name in states else str(name) for name in arrival]
    origin, target, ends = state.repeat(counts), states.indices(arrival), terminated != 0
    draft = draft_from_outcomes(pairs, Outcomes(starts(counts), target, probability, ends, {"reward": reward}))
    draft.start = _start(layers) if start is None else start

    # A state is terminal only if that changes nothing: episodes end on every arrival, and it leads nowhere itself.
    possible = probability != 0
    draft.terminal = np.bincount(origin[possible], minlength=len(states)) > 0
    draft.terminal[target[possible & ~ends]] = False
    draft.terminal[origin[possible & ((target != origin) | (reward != 0))]] = False
    return draft


def _rows(core: Any) -> tuple[Pairs, list[Any]]:
    """The pairs and the outcomes of each. The spaces say which there are, or else the table's own keys."""
    table = core.P
    spaces = [getattr(core, name, None) for name in ("observation_space", "action_space")]
    if all(hasattr(space, "n") for space in spaces):
        states, actions = _numbered("state", spaces[0]), _numbered("action", spaces[1])
        state, action = np.divmod(np.arange(len(states) * len(actions)), len(actions))
    else:
        found = list(map(plain, _keys(table)))
        states, _ = in_natural_order("state", found, np.arange(len(found)))
        menus = [_keys(table[state]) for state in states]
        numbered: dict[Any, int] = {}
        codes = [numbered.setdefault(plain(key), len(numbered)) for menu in menus for key in menu]
        actions, action = in_natural_order("action", list(numbered), np.array(codes, np.int64))
        state = np.arange(len(states)).repeat(list(map(len, menus)))
    pairs = Pairs(states, actions, state, action)
    return pairs, [table[state][action] for state, action in pairs]


def _keys(level: Any) -> Collection[Any]:
    return level.keys() if isinstance(level, Mapping) else range(len(level))


def _layers(env: Any) -> list[Any]:
    """The wrappers, the outermost first, and then the environment itself."""
    if not hasattr(env, "unwrapped"):
        if isinstance(env, Mapping | list | tuple):
            return [SimpleNamespace(P=env)]
        if hasattr(env, "P"):
            return [env]
        raise ModelError(
            "Give an environment, such as gymnasium.make('FrozenLake-v1'), or its table P[state][action], not "
            f"{type(env).__name__}."
        )
    layers, core = [env], env.unwrapped
    while layers[-1] is not core:
        layers.append(getattr(layers[-1], "env", core))
    return layers


def _table_holder(layers: list[Any]) -> Any:
    """The outermost layer with a table of its own, if nothing changes what that table says."""
    *wrappers, core = layers
    for depth, wrapper in enumerate(wrappers, 1):
        if _owns(wrapper, "P", layers[depth:]):
            return wrapper
        methods = ("step",) if _holds(wrapper, "P") else ("step", "reset")
        for method in (method for method in methods if _wrapper_changes(wrapper, method)):
            raise ModelError(
                f"The wrapper {type(wrapper).__name__} has its own {method}(), and the environment's table does not "
                "show what that changes. Give env.unwrapped, with your own rewards in `metrics` and your own `start`; "
                "or give the wrapper a table P of its own that shows the change."
            )
    for method in (method for method in ("step", "reset") if _subclass_changes(core, method)):
        raise ModelError(
            f"{type(core).__name__} replaces the {method}() of one of Gymnasium's environments, whose table does not "
            "show what that changes. Give the environment that it extends, with your own rewards in `metrics` and "
            "your own `start`; or wrap it in a gymnasium.Wrapper with a table P of its own that shows the change."
        )
    if getattr(core, "fickle_passenger", False):
        raise ModelError(
            "With fickle_passenger=True the passenger may change destination, and the environment's table does not "
            "show that. Make the environment without it, or describe it with MDP.from_function."
        )
    return core


def _start(layers: list[Any]) -> Any:
    """The distribution of the first state, or ``None`` if the environment does not say."""
    *wrappers, core = layers
    for depth, wrapper in enumerate(wrappers, 1):
        for name in (name for name in _STARTS if _owns(wrapper, name, layers[depth:])):
            return getattr(wrapper, name)
        if _wrapper_changes(wrapper, "reset"):
            raise _unknown_start(wrapper)
    if _subclass_changes(core, "reset"):
        raise _unknown_start(core)
    return next((getattr(core, name) for name in _STARTS if _holds(core, name)), None)


def _unknown_start(layer: Any) -> ModelError:
    return ModelError(
        f"{type(layer).__name__} has its own reset(), so the environment does not show where an episode starts. "
        "Give start=, or give the wrapper an initial_state_distrib of its own."
    )


def _owns(wrapper: Any, name: str, inner: list[Any]) -> bool:
    """Whether a wrapper holds this attribute, and does not merely repeat that of a layer inside."""
    repeats = (_same(getattr(wrapper, name), getattr(layer, name)) for layer in inner if _holds(layer, name))
    return _holds(wrapper, name) and not any(repeats)


def _same(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(np.all(first == second))
    except ValueError:  # arrays of different shapes, or within a table
        return False


def _holds(layer: Any, name: str) -> bool:
    """Whether a layer has this attribute itself. Some wrappers pass on those of the layer inside."""
    return inspect.getattr_static(layer, name, None) is not None


def _definers(layer: Any, method: str) -> list[type]:
    """The classes that define a layer's method, the one in use first."""
    return [kind for kind in type(layer).__mro__ if method in vars(kind)]


def _wrapper_changes(wrapper: Any, method: str) -> bool:
    in_use = _definers(wrapper, method)[:1]
    transparent = all(_is_from_gymnasium(kind) and kind.__name__ in _TRANSPARENT for kind in in_use)
    return method in vars(wrapper) or not transparent


def _subclass_changes(core: Any, method: str) -> bool:
    definers = _definers(core, method)
    ready_made = [kind for kind in definers if _is_from_gymnasium(kind) and ".toy_text." in kind.__module__]
    return bool(ready_made) and (method in vars(core) or definers[0] is not ready_made[0])


def _is_from_gymnasium(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("gymnasium", "gym")


def _numbered(kind: str, space: Any) -> Names:
    first = int(getattr(space, "start", 0))  # the older Gym has none
    return Names(kind, range(first, first + int(space.n)))
