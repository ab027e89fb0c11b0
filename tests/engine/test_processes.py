"""What a solve does to the process around it: imports, threads, forks, the clock and Ctrl-C."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import lpmdp
from lpmdp import Discounted, expected, gallery, solve

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def script(code):
    return [sys.executable, "-c", "from lpmdp import *; from lpmdp import gallery\n" + textwrap.dedent(code)]


def test_a_small_model_loads_nothing_heavy():
    code = """
        import sys
        for criterion in (Discounted(0.9), Horizon(3), Total(), Average()):
            solve(gallery.gridworld(), criterion).occupancy
        print(sorted({"numba", "cvxpy", "pandas", "matplotlib", "highspy"} & set(sys.modules)))
    """
    assert subprocess.run(script(code), capture_output=True, text=True, check=True).stdout == "[]\n"


def test_several_threads_get_the_same_answers():
    mdp = gallery.garnet(8000, 5, 8, seed=0).replace(labels={"low": range(4000)}, start=0)
    questions = [{}, {"limits": [expected("low") <= 4.5]}] * 3
    with ThreadPoolExecutor(4) as pool:
        objectives = list(pool.map(lambda question: solve(mdp, Discounted(0.9), **question).objective, questions))
    assert objectives == [solve(mdp, Discounted(0.9), **question).objective for question in questions[:2]] * 3


@posix
def test_a_forked_child_can_solve():
    code = """
        import os
        def work():
            large = solve(gallery.garnet(8000, 5, 8, seed=0), Discounted(0.9)).objective
            return large, solve(gallery.garnet(200, 5, 8, seed=0), Discounted(0.9), method="dual_lp").objective
        before = work()
        if not (child := os.fork()):
            os._exit(work() != before)
        print(os.waitpid(child, 0)[1])
    """
    assert subprocess.run(script(code), capture_output=True, text=True, timeout=200).stdout == "0\n"


def test_the_time_limit_keeps_the_bounds_found():
    mdp = gallery.queue(40)
    with pytest.raises(lpmdp.ConvergenceError, match="time limit") as error:
        solve(mdp, Discounted(0.9999), method="value_iteration", time_limit=0.02)
    assert error.value.bounds[0] <= solve(mdp, Discounted(0.9999)).objective <= error.value.bounds[1]


def test_the_time_limit_stops_highs():
    with pytest.raises(lpmdp.ConvergenceError, match="time limit"):  # left alone, this takes many minutes
        solve(gallery.garnet(5000, 10, 10, seed=0), Discounted(0.99), method="dual_lp", warm_start=False, time_limit=2)


@posix
def test_ctrl_c_stops_highs():
    code = """
        import highspy
        run = highspy.Highs.run
        highspy.Highs.run = lambda self: print("running", flush=True) or run(self)
        solve(gallery.garnet(5000, 10, 10, seed=0), Discounted(0.99), method="dual_lp", warm_start=False)
    """

    def listen():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(script(code), text=True, preexec_fn=listen, **pipes) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        try:
            assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def test_progress_shows_the_error_bound_only_on_request(capsys):
    mdp = gallery.queue(40)
    solve(mdp, Discounted(0.999), method="value_iteration")
    assert capsys.readouterr().err == ""
    solve(mdp, Discounted(0.999), method="value_iteration", progress=True)
    assert "error bound" in capsys.readouterr().err
