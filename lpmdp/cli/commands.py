"""The commands. Each reads its flags, makes one call to the library and shows the result."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import click

import lpmdp
from lpmdp.cli.failures import INTERRUPTED, NO_ANSWER, Program
from lpmdp.cli.flags import FILES, JSON, MODEL, QUESTION, READING, TIME_LIMIT, UNCERTAINTY, once
from lpmdp.errors import InfeasibleError, ModelError, UnsupportedError

_EPISODES, _LONG_EPISODES = 100, 10  # by default: of a horizon, and of a criterion that has none


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="lpmdp", message="lpmdp %(version)s")
def main() -> None:
    """Solves Markov decision processes as certified linear programs.

    FILE is a table (.csv, .tsv, .xlsx, .parquet), a model checker's file (.drn, .umb, .tra, .prism, .jani), a .mdp or
    .pomdp file, or an .npz that lpmdp wrote.

    The exit status is 0 for an answer, 1 if there is none or a check fails, and 2 for bad input.
    """


@main.command()
@QUESTION
@UNCERTAINTY
@MODEL
@once("--method", metavar="M", help="auto, primal_lp, dual_lp, value_iteration, policy_iteration and so on.")
@click.option("--deterministic", is_flag=True, help="Allows only one action in each state.")
@once("--tolerance", type=float, metavar="X", help="The relative error allowed: 1e-8, or 1e-4 for a POMDP.")
@TIME_LIMIT
@JSON
@FILES
@once("--x", metavar="VARIABLE", help="What --plot draws across: a variable, or period.")
@once("--y", metavar="VARIABLE", help="What it draws upward.")
@once("--by", metavar="VARIABLE", help="Gives it a panel for each value.")
@click.option("--where", multiple=True, metavar="NAME=X", help="Draws only these values: A,B or LOW..HIGH. May repeat.")
def solve(method: str | None, deterministic: bool, **flags: Any) -> None:
    """Finds the best policy within the limits."""
    asked = _request(flags)
    if any(flags[name] for name in ("x", "y", "by", "where")):
        from lpmdp.cli.pictures import view_of

        flags["view"] = view_of(flags, asked)
    if deterministic or not isinstance(asked.model, lpmdp.MDP):
        _refuse_proof(flags, "--deterministic" if deterministic else "A POMDP")
    options = {"method": method and method.replace("-", "_"), "deterministic": deterministic}
    question = asked.question | {name: value for name, value in options.items() if value}
    if isinstance(asked.model, lpmdp.MDP):
        try:
            solution = lpmdp.solve(asked.model, asked.criterion, **question)
        except InfeasibleError as error:
            if _wants_proof(flags):
                lpmdp.write_result(error, flags["output"])
                click.echo(f"The proof that there is no policy is in {flags['output']}.", err=True)
            raise
        _show(flags, solution, solution.to_dict(policy=False))
        return
    from lpmdp import pomdp
    from lpmdp.cli.beliefs import BeliefAnswer

    for name in sorted(question.keys() & {"limits", *options}):
        raise UnsupportedError(f"A POMDP takes no --{name.removesuffix('s')}. Leave it out, or add --observed.")
    answer = BeliefAnswer(pomdp.solve(asked.model, asked.criterion, **question))
    _show(flags, answer, answer.to_dict(policy=False), answer.solution)
    _finish(INTERRUPTED if answer.solution.stopped_by == "interrupt" else 0)


@main.command("cross-check")
@QUESTION
@MODEL
@once("--tolerance", type=float, metavar="X", help="The relative error allowed to each method: 1e-8.")
@TIME_LIMIT
@JSON
@once("--plot", metavar="FILE", help="Draws how the methods converge, as .png, .svg or .pdf.")
def cross_check(**flags: Any) -> None:
    """Holds both LPs against dynamic programming."""
    asked = _request(flags)
    comparison = lpmdp.cross_check(asked.mdp, asked.criterion, **asked.question)
    _show(flags, comparison, comparison.to_dict())
    _finish(0 if comparison.ok else NO_ANSWER)


@main.command()
@once("--policy", metavar="FILE", help="A table with state and action, and perhaps probability and period.")
@once("--values", metavar="FILE", help="A table with state and value.")
@once("--q", metavar="FILE", help="A table with state, action and q. Each of these may also be .json or .npy.")
@QUESTION
@UNCERTAINTY
@MODEL
@once("--tolerance", type=float, metavar="X", help="The relative error that still passes: 1e-6.")
@TIME_LIMIT
@JSON
def check(**flags: Any) -> None:
    """Grades your own policy, values or Q-table against the optimum."""
    from lpmdp.cli.files import Files
    from lpmdp.io.results import read_policy, read_q, read_values

    if not any(flags[name] for name in ("policy", "values", "q")):
        raise click.UsageError("Say what to check: --policy FILE, --values FILE or --q FILE.")
    asked, files = _request(flags), Files(flags)
    readers: dict[str, Any] = {
        "values": read_values,
        "q": read_q,
        "policy": partial(read_policy, periods=asked.criterion.periods),
    }
    answers = {
        name: read(asked.mdp, flags[name], **files.options(name)) for name, read in readers.items() if flags[name]
    }
    report = lpmdp.check(asked.mdp, asked.criterion, **answers, **asked.question)
    _show(flags, report, report.to_dict())
    _finish(0 if report.ok else NO_ANSWER)


@main.command()
@QUESTION
@UNCERTAINTY
@MODEL
@click.argument("proof")
@click.option("--exact", is_flag=True, help="Computes in fractions instead of float64.")
@once("--tolerance", type=float, metavar="X", help="The relative error allowed: 1e-8.")
@JSON
def verify(proof: str, exact: bool, **flags: Any) -> None:
    """Checks a PROOF, from solve -o PROOF.npz, against the model and the question."""
    from lpmdp.cli.proofs import findings

    stored, asked = lpmdp.read_proof(proof), _request(flags)
    certificate = lpmdp.verify(asked.mdp, asked.criterion, stored, exact=exact, **asked.question)
    _show(flags, *findings(stored.claim, certificate, exact, asked))


@main.command()
@once("--against", required=True, metavar="NAME", help="What the objective is traded against.")
@click.option("--more-is-better", is_flag=True, help="Puts a floor on --against. By default less is better: a cap.")
@QUESTION
@MODEL
@once("--tolerance", type=float, metavar="X", help="The share of the objective's range that may be missed; 0 for none.")
@TIME_LIMIT
@JSON
@FILES
def frontier(more_is_better: bool, **flags: Any) -> None:
    """Traces the best objective at every level of another quantity."""
    _refuse_proof(flags, "A frontier")
    asked = _request(flags)
    curve = lpmdp.frontier(asked.mdp, asked.criterion, more_is_better=more_is_better, **asked.question)
    _show(flags, curve, curve.to_dict())


@main.command()
@click.argument("units")
@click.argument("models", nargs=-1, required=True, metavar="[NAME=]FILE...")
@QUESTION
@READING
@once("--units-columns", metavar="A,B,C", help="The same for UNITS: all its headings, or THEIRS=OURS,...")
@once("--units-sheet", metavar="NAME", help="The sheet that holds the UNITS.")
@click.option("--surely", multiple=True, metavar="LIMIT", help="Keeps only this limit surely; '' for none. May repeat.")
@once(
    "--episodes",
    type=int,
    metavar="N",
    help=f"Simulates the plan so often: {_EPISODES}, or {_LONG_EPISODES} with no horizon.",
)
@once("--steps", type=int, metavar="N", help="The periods in each episode.")
@once("--seed", type=int, metavar="N", help="That of the episodes: 0.")
@once("--tolerance", type=float, metavar="X", help="The relative error allowed: 1e-8.")
@TIME_LIMIT
@JSON
@once(
    "--output", "-o", metavar="FILE", help="Writes the units with their actions (.csv, .tsv, .xlsx, .parquet, .json)."
)
@once("--plot", metavar="FILE", help="Draws spending and condition by period, as .png, .svg or .pdf.")
def fleet(**flags: Any) -> None:
    """Plans for many units that share limits, and lists this period's actions.

    UNITS is a table with each unit's model and state, and perhaps its size or count. Each FILE is the model of one kind
    of unit, which has the file's name without its suffix, or else NAME.
    """
    from lpmdp.cli.fleets import FleetAnswer, fleet_request

    _refuse_proof(flags, "A list of units")
    _require_places(flags)
    simulated = flags["plot"] or flags["steps"] is not None or flags["seed"] is not None
    asked, episodes = fleet_request(flags), flags["episodes"]
    if episodes is None and simulated:
        episodes = _EPISODES if asked.criterion.periods else _LONG_EPISODES
    plan: Any = lpmdp.solve(asked.model, asked.criterion, **asked.question)
    answer = FleetAnswer.of(plan, flags, episodes)
    _show(flags, answer, answer.summary(), answer.runs)


@main.command()
@MODEL
@JSON
def info(**flags: Any) -> None:
    """Shows a model's size, names and structure."""
    from lpmdp.cli.facts import facts
    from lpmdp.cli.loading import load

    _show(flags, *facts(load(flags)))


@main.command()
@MODEL
@click.argument("target")
@once("--discount", type=float, metavar="G", help="A discount to keep with the model.")
def convert(target: str, **flags: Any) -> None:
    """Writes a model, with what the flags add, in the format that TARGET's suffix names."""
    from lpmdp.cli.loading import load

    _require_place(target, flags)
    lpmdp.write(load(flags, discount=flags["discount"]), target)


def _request(flags: dict[str, Any]) -> Any:
    """The question, once it is known that its answer can be saved."""
    from lpmdp.cli.loading import request

    _require_places(flags)
    return request(flags)


def _require_places(flags: dict[str, Any]) -> None:
    if flags.get("output") is not None:
        from lpmdp.io.results import result_suffix

        result_suffix(flags["output"])
        _require_place(flags["output"], flags)
    if flags.get("plot") is not None:
        from lpmdp.plot.canvas import picture_format

        picture_format(flags["plot"])
        _require_place(flags["plot"], flags)


def _wants_proof(flags: dict[str, Any]) -> bool:
    return str(flags["output"]).lower().endswith(".npz")


def _refuse_proof(flags: dict[str, Any], subject: str) -> None:
    if _wants_proof(flags):
        raise UnsupportedError(f"{subject} has no proof to store as .npz. Write the result as .csv or .json.")


def _require_place(given: str, flags: dict[str, Any]) -> None:
    from lpmdp.cli.files import named_file

    path = Path(os.path.expanduser(given))
    named = (named_file(text)[1] for text in (*flags["metrics"], *flags.get("models", ())))
    sources = map(os.path.expanduser, filter(None, [flags.get("file"), flags.get("units"), flags["support"], *named]))
    if not os.path.isdir(path.parent):
        raise ModelError(f"Cannot write {given}: there is no folder {path.parent}.")
    if os.path.exists(path) and any(os.path.exists(source) and path.samefile(source) for source in sources):
        source = "input" if "units" in flags else "model"
        raise ModelError(f"Writing {given} would destroy the {source} that it holds. Choose another name.")


def _show(flags: dict[str, Any], result: Any, record: dict[str, Any], drawn: Any = None) -> None:
    from lpmdp.solution.plain_data import jsonable

    try:
        click.echo(json.dumps(jsonable(record), indent=2) if flags["as_json"] else str(result))
    finally:  # a reader that has stopped listening, such as head, must not cost the files
        if flags.get("output"):
            from lpmdp.io.results import write_result

            write_result(result, flags["output"])
        if flags.get("plot"):
            from lpmdp.plot import save

            save(result if drawn is None else drawn, flags["plot"], **flags.get("view", {}))


def _finish(status: int) -> None:
    click.get_current_context().exit(status)
