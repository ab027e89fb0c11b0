"""Turns errors into a message in the command line's own terms, and an exit status."""

import io
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any

import click

from lpmdp.errors import ConvergenceError, LpmdpError, ModelError, UnsupportedError

NO_ANSWER, BAD_INPUT, INTERRUPTED = 1, 2, 130

_NAME = r"""(?:'[^']*'|"[^"]*")"""
_FLAGS = "method|tolerance|columns|sheet|encoding|decimal|start|terminal|support|policy|values|q"
_REWORDINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"\n    .*": r"\g<0>",  # lines of Python that are meant as such
    rf"(?<!\w){_NAME}": r"\g<0>",  # the user's own names stay as they are
    rf"\bTotal\(until=({_NAME}|[^)]*)\)": r"--until \1",
    r"\bTotal\(\)": "--total",
    r"\bAverage\(\)": "--average",
    r"\bDiscounted\((?:\.\.\.|discount)\)": "--discount G",
    r"\bDiscounted\(([\d.e-]+)\)": r"--discount \1",
    r"\bHorizon\((?:\.\.\.|periods)\)": "--horizon N",
    r"\bHorizon\((\d+)\)": r"--horizon \1",
    r"\bpolicy\.at\(period\) to": "a table without periods to",
    r"\bUse the arrays, such as [^,]*, or": "Use",
    r"\b(maximize|minimize)=probability\('([^']*)'\)": r"--\1 'P(\2)'",
    rf"\bprobability\(({_NAME}|label)\)": r"P(\1)",
    rf"\bexpected\(({_NAME}|label)\)": r"\1",
    r"\bPass start=, such as start=(.*), or a probability for each state": r"Give --start, such as --start \1",
    r"\bcolumns=\{'([^']*)': '([^']*)'\}": lambda found: "--column " + shlex.quote(f"{found[1]}={found[2]}"),
    r"\bcolumns=\[[^]]*\]": lambda found: "--columns " + ",".join(re.findall(r"'(\w+)'", found[0])),
    r"\bmetrics=read_metrics\(path, '(\w+)'\)": r"--metrics \1=FILE",
    rf"\bignore=\[({_NAME})\]": r"--ignore \1",
    rf"\b({_FLAGS})=(?=[.,]?(?: |$))": r"--\1",
    rf"\b({_FLAGS})=": r"--\1 ",
    rf"`({_FLAGS})`": r"--\1",
    r"\bsurely=\[(.*?)\](?= to keep)": lambda found: " ".join(
        f"--surely {name}" for name in re.findall(_NAME, found[1]) or ["''"]
    ),
    r"\buse MDP\.from_counts or read with counts=True": "read a log with --counts",
    r"\bcounts=True": "--counts",
    r"\b(?:write )?mdp\.nominal\(\)": "give --nominal",
    r"\b(?:uncertainty=)?Confidence\((?:level|\.\.\.)\)": "--confidence LEVEL",
    r"\b(?:uncertainty=)?Confidence\(([\d.]+)\)": r"--confidence \1",
    r"\bConfidence\b(?!\()": "--confidence",
    r"\bL1 or Intervals|(?<=[Uu]se )L1\b(?!\()|\b(?:uncertainty=)?L1\(radius\)": "--l1 RADIUS",
    r"`uncertainty`": "--confidence or --l1",
    r"\bexact_names=True": "--exact-names",
    r"\bnormalize=True": "--normalize",
    r"\bnormalize='rows'": "--normalize-rows",
    r"\bconstants=\{[^}]*\}": lambda found: " ".join(f"--constant {n}=VALUE" for n in re.findall(r"'(\w+)'", found[0])),
    r"\bmax_states=": "--max-states ",
    r"\bexact=True": "--exact",
    r"\bdeterministic=True": "--deterministic",
    r" \(error\.policy\)": "",
    r"\btime_limit\b": "--time-limit",
    r"\bof seconds, or None[^.]*": "of seconds",
    r"\bso say what to maximize or minimize\. It has: none": "nor any other metric. If they are in a file or on a "
    "sheet of their own, give --metrics FILE",
    r"\bsay what to maximize or minimize": "give --maximize or --minimize",
    r"\bGive maximize or minimize": "Give --maximize or --minimize",
}


def reworded(message: str) -> str:
    """The library's advice, with flags in place of Python."""

    def flags(found: re.Match[str]) -> str:
        matches = ((re.compile(pattern).match(message, found.start()), new) for pattern, new in _REWORDINGS.items())
        return next(new(match) if callable(new) else match.expand(new) for match, new in matches if match)

    text = re.sub("|".join(_REWORDINGS), flags, message)
    if "In the table of units" in text:
        return re.sub(r"--(column|sheet)s?\b", lambda found: f"--units-{found[1]}{'s' * (found[1] == 'column')}", text)
    return re.sub(r"--columns?\b", "--metrics-columns", text) if "In the table of metrics" in text else text


class Program(click.Group):
    """A group of commands that shows no traceback for a failure that is not lpmdp's own fault."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name must not be fatal in a narrow code page
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            message, status = "Interrupted.", INTERRUPTED
        except MemoryError:
            message, status = "Error: There is not enough memory for this question.", NO_ANSWER
        except LpmdpError as error:
            message = f"Error: {reworded(str(error))}"
            status = BAD_INPUT if isinstance(error, ModelError | UnsupportedError) else NO_ANSWER
            if isinstance(error, ConvergenceError) and error.bounds[1] - error.bounds[0] < float("inf"):
                message += " The optimum lies between {:.10g} and {:.10g}.".format(*error.bounds)
        click.echo(message, err=True)
        raise click.exceptions.Exit(status)
