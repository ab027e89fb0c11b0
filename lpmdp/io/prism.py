"""Reads the PRISM language and JANI, which Storm turns into an explicit model.

Storm runs in a process of its own. It prints to standard output, does not heed Ctrl-C, and can crash at a bad file.
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

from lpmdp.errors import ModelError
from lpmdp.io.storm_process import OUT_OF_BOUNDS, OUT_OF_BOUNDS_BIT
from lpmdp.io.umb import draft_from_umb
from lpmdp.model.mdp import MDP
from lpmdp.model.names import plain, quoted
from lpmdp.model.options import Options

MAX_BYTES = 256 << 20
MAX_STATES = 20_000_000  # they take Storm a few minutes and gigabytes


def read_prism(
    path: Path, *, constants: Mapping[str, Any] | None = None, max_states: int = MAX_STATES, **options: Unpack[Options]
) -> MDP:
    """The model in a ``.prism``, ``.nm``, ``.pm`` or ``.jani`` file, with these values for its open constants."""
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"The file is past the limit of {MAX_BYTES >> 20} MiB. Export the model as UMB.")
    if importlib.util.find_spec("stormpy") is None:  # it is not imported here
        raise ModelError(
            f"{path.suffix} files need stormpy. Install it with: pip install 'stormpy>=2'. Or export the model as UMB, "
            "DRN or explicit files."
        )
    if not isinstance(constants, Mapping | None):
        raise ModelError(f"`constants` is {quoted(constants)}. Give a dict, as in constants={{'N': 3}}.")
    if not (isinstance(max_states, Real) and 1 <= max_states < 2**31):
        raise ModelError(f"max_states is {quoted(max_states)}. Give a number from 1 to {2**31 - 1:,}.")
    values = {str(name): str(plain(value)).lower() for name, value in (constants or {}).items()}
    with tempfile.TemporaryDirectory(prefix="lpmdp-") as folder:
        built, refusal = Path(folder, "model.umb"), Path(folder, "refusal.txt")
        job = {"source": str(path), "constants": values, "max_states": int(max_states)}
        job |= {"built": str(built), "refusal": str(refusal)}
        command = [sys.executable, "-P", str(Path(__file__).with_name("storm_process.py"))]
        done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True, errors="replace")
        if refusal.exists():
            raise ModelError(refusal.read_text("utf-8"))
        if done.returncode:
            last = "".join(done.stderr.strip().splitlines()[-1:])
            raise ModelError(
                f"Storm stopped with status {done.returncode} ({last or 'no message'}). The model may be too large for "
                "the memory, or nested too deeply. lpmdp needs stormpy 2 or later."
            )
        draft = draft_from_umb(built, without=(OUT_OF_BOUNDS, OUT_OF_BOUNDS_BIT))
    return MDP(draft, **options)
