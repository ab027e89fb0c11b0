"""Starts scripts on the ranks of this machine."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
SECONDS = 300  # enough to compile every kernel on a busy machine

needs_mpi = pytest.mark.skipif(
    MPIEXEC is None or importlib.util.find_spec("mpi4py") is None, reason="needs mpi4py and mpiexec"
)


def launch(ranks, *arguments, cwd=None):
    """The finished job. One that hangs fails the test."""
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cwd, env=environment, text=True, **pipes) as job:
        try:
            printed, errors = job.communicate(timeout=SECONDS)
        finally:
            job.terminate()  # unlike killing it, this lets mpiexec end its ranks
    return subprocess.CompletedProcess(command, job.returncode, printed, errors)
