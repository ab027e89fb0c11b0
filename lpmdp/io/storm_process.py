"""The program in which Storm builds a model and exports it as UMB. `lpmdp.io.prism` runs it, and gives it its job."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

# The label and the variable of the state that Storm enters when a variable leaves its range.
OUT_OF_BOUNDS, OUT_OF_BOUNDS_BIT = "out_of_bounds", "_OutOfBoundsBit"
_LONGEST_MESSAGE = 1000  # characters


class Refusal(Exception):
    """Its message is for the user."""


def build(source: str, constants: dict[str, str], max_states: int, built: str) -> None:
    """With every label and reward model, and with the names of actions and the values of variables."""
    import stormpy
    from stormpy import developer

    if source.lower().endswith(".jani"):
        program, _ = stormpy.parse_jani_model(source, property_filter=[])
    else:
        program = stormpy.parse_prism_program(source, prism_compatibility=True, simplify=False)
    if (kind := program.model_type.name) not in ("MDP", "DTMC"):
        raise Refusal(f"This model is of the type {kind}. From a model checker, lpmdp reads the types MDP and DTMC.")
    _require_open_constants(program, constants)
    program, _ = stormpy.instantiate_constants(program, ",".join(map("=".join, constants.items())))
    contents = stormpy.BuilderOptions()
    for part in ("all_labels", "all_reward_models", "choice_labels", "state_valuations"):
        getattr(contents, f"set_build_{part}")()
    contents.set_add_out_of_bounds_state()  # or a variable that leaves its range would wrap around
    search = developer.ExplicitModelBuilderOptions[float]()
    search.exploration_state_limit = max_states + 1
    description = developer.SymbolicModelDescription(program)
    builder = partial(developer.make_explicit_model_builder[float], description, contents, exploration_options=search)
    model = builder().build()
    if model.nr_states > max_states:
        raise Refusal(f"The model has more than max_states={max_states:,} states. Lower its constants, or raise that.")
    if OUT_OF_BOUNDS in model.labeling.get_labels() and list(model.labeling.get_states(OUT_OF_BOUNDS)):
        # Storm's own checks name the command. They come second, since they also refuse rounded probabilities.
        contents.set_add_out_of_bounds_state(False)
        contents.set_exploration_checks()
        builder().build()
        raise Refusal("A variable leaves its range. Widen the range, or guard the command that updates it.")
    export = developer.storage.UmbExportOptions()
    export.compression = type(export.compression).NO_COMPRESSION
    stormpy.io.export_to_umb(model, built, options=export)


def _require_open_constants(program: Any, constants: dict[str, str]) -> None:
    wanted = [constant.name for constant in program.constants if not constant.defined]
    for name in (name for name in constants if name not in wanted):
        raise Refusal(f"There is no open constant {name!r}. The model leaves {', '.join(wanted) or 'none'} open.")
    if absent := [name for name in wanted if name not in constants]:
        example = ", ".join(f"{name!r}: VALUE" for name in absent)
        raise Refusal(f"The model leaves {', '.join(absent)} open. Give constants={{{example}}}.")


def main() -> None:
    job = json.load(sys.stdin)
    refusal = Path(job.pop("refusal"))
    try:
        build(**job)
    except Refusal as error:
        refusal.write_text(str(error), "utf-8")
    except (RuntimeError, ValueError) as error:
        refusal.write_text(f"Storm cannot build the model: {str(error).strip()[:_LONGEST_MESSAGE]}", "utf-8", "replace")


if __name__ == "__main__":
    main()
