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
        solve(mdp, Discounted(0.9999), method="value_iteration", time_limit=0.002)
    assert error.value.bounds[0] <= solve(mdp, Discounted(0.9999)).objective <= error.value.bounds[1]


def test_the_time_limit_stops_highs():
    with pytest.raises(lpmdp.ConvergenceError, match="time limit"):  # left alone, this takes many minutes
        solve(gallery.garnet(5000, 10, 10, seed=0), Discounted(0.99), method="dual_lp", warm_start=False, time_limit=2)


def output_of(code):
    done = subprocess.run(script(code), capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


# Left alone, each takes half a minute or more.
LONG_CALLS = {
    "simplex": "solve(large, Discounted(0.99), method='dual_lp', warm_start=False, time_limit=limit)",
    "basis": "solve(large, Discounted(0.95), method='dual_lp', time_limit=limit)",
    "added rows": "program.solve(constraints=[x[0] <= 0.5], time_limit=limit)",
    "integers": "program.solve(constraints=[x[:50] <= 20 * cp.Variable(50, boolean=True)], time_limit=limit)",
    "cones": "program.solve(cp.Maximize(cp.sum(cp.entr(x))), time_limit=limit)",
    "factors": "with Monitor(limit): Factors(lattice, 0.9, 0.1)",
}
LONG_SETTING = """
import signal, threading, time
import cvxpy as cp, scipy.sparse as sp
from lpmdp.linalg.sparse_lu import Factors
from lpmdp.monitor import Monitor

signal.signal(signal.SIGINT, signal.default_int_handler)
large, limit = gallery.garnet(15_000, 3, 10, seed=0), None
program = formulate(large, Discounted(0.95), start=0)
x = program.occupancy
line = sp.diags_array([1 / 6, 1 / 6], offsets=[-1, 1], shape=(50, 50))
lattice = sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))

def announce():
    "Prints once one native call has run for a second."
    while True:
        calls = [thread for thread in threading.enumerate() if thread.name == "lpmdp native call"]
        time.sleep(1 if calls else 0.1)
        if any(call.is_alive() for call in calls):
            return print("running", flush=True)
"""


@posix
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_ends_the_process(name):
    code = f"{LONG_SETTING}threading.Thread(target=announce, daemon=True).start()\n{LONG_CALLS[name]}"
    with subprocess.Popen(script(code), text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
            assert process.returncode == -signal.SIGINT
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["added rows", "cones", "factors"])
def test_a_script_ends_normally_after_a_time_limit(name):
    attempt = f"try:\n    {LONG_CALLS[name]}\nexcept ConvergenceError as error:\n    print(error)"
    assert "time limit" in output_of(f"{LONG_SETTING}limit = 1\n{attempt}")


def test_an_abandoned_call_may_return_while_the_interpreter_exits():
    code = """
        import contextlib, sys, time
        from lpmdp import monitor
        from lpmdp.lp import highs, whole

        program = formulate(gallery.garnet(3000, 5, 8, seed=0), Discounted(0.99))
        solver = highs.load(whole.matrices(program.problem), time_limit=0.5, threads=1)
        with contextlib.suppress(ConvergenceError), monitor.Monitor(0.1):
            monitor.interruptible(solver.run)

        class SlowToFree:
            def __del__(self, sleep=time.sleep):
                sleep(2)

        sys.last_to_go = SlowToFree()
    """
    assert output_of(code) == ""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "use",
    [
        "factorise(80)",
        "in_thread(lambda: factorise(70))",
        "held = [factorise(70)]; in_thread(held.clear)",
        "abandon()",
    ],
)
def test_factors_are_freed_by_any_thread(use):
    code = f"""
        import contextlib, gc, threading
        from concurrent.futures import ThreadPoolExecutor
        from lpmdp.linalg.sparse_lu import Factors
        from lpmdp.monitor import Monitor

        grids = {{side: gallery.gridworld(["." * side] * side) for side in (70, 80, 170)}}

        def factorise(side):
            return Factors(grids[side].transitions[grids[side].dynamics.offsets[:-1]], 0.9, 0.1)

        def in_thread(call):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(call).result()

        def abandon():
            with contextlib.suppress(ConvergenceError), Monitor(0):
                factorise(170)
            for thread in set(threading.enumerate()) - {{threading.current_thread()}}:
                thread.join()
            gc.collect()

        for count in range(60):
            {use}
            print(int(open("/proc/self/statm").read().split()[1]) // 256)
        kept = in_thread(lambda: factorise(70)), factorise(80)
    """
    megabytes = list(map(int, output_of(code).split()))
    assert min(megabytes[-10:]) - max(megabytes[:20]) < 15


def test_the_users_numba_and_highs_work_before_and_after():
    code = """
        import highspy, lpmdp, numba

        def solve_all():
            small = gallery.garnet(20, seed=0)
            for options in ({}, {"method": "dual_lp"}, {"deterministic": True}):
                solve(small, Discounted(0.9), limits=[expected("cost") <= 4], start=0, **options)
            program = formulate(small, Discounted(0.9))
            program.solve(constraints=[program.occupancy[0] <= 0.1])
            return len(lpmdp.pomdp.value_function(gallery.tiger(), Horizon(3)).vectors())

        def run_highs():
            highs = highspy.Highs()
            highs.silent()
            highs.setOptionValue("threads", 7)
            highs.addVar(0, 1)
            return highs.run().name

        solve(gallery.garnet(3000), Discounted(0.9))
        names = {}
        exec("def successor(x): return x + 1", names)
        print(solve_all(), run_highs(), solve_all(), run_highs(), numba.njit(names["successor"])(1))
    """
    assert output_of(code) == "7 kOk 7 kOk 2"


@pytest.mark.parametrize("before", ["", "work()"])
def test_a_thread_may_outlive_the_script(before):
    code = f"""
        import threading

        def work():
            large = solve(gallery.garnet(20_000, 5, 8, seed=0), Discounted(0.9))
            whole = solve(gallery.garnet(200, 5, 8, seed=0), Discounted(0.9), method="dual_lp")
            return large.certificate.kind, whole.lp.status

        {before}
        threading.Thread(target=lambda: threading.main_thread().join() or print(*work())).start()
    """
    assert output_of(code) == "duality Optimal"


def test_progress_shows_the_error_bound_only_on_request(capsys):
    mdp = gallery.queue(40)
    solve(mdp, Discounted(0.999), method="value_iteration")
    assert capsys.readouterr().err == ""
    solve(mdp, Discounted(0.999), method="value_iteration", progress=True)
    assert "error bound" in capsys.readouterr().err
