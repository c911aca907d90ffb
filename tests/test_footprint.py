"""What a call needs besides its tensors: workspace, stack, and locks that a fork must not strand."""

import os
import resource
import sys

import numpy as np
import pytest
from conftest import PROGRAM, ROOT
from generated import TARGETS, command

# Each of the H tasks of its gradient keeps T x T values, since `strict` allows no tiles.
SCORES = """kernel f[H, T](in x: f32[H, T], out y: f32[H, T]) {
  numerics strict
  let score[h, i, j] = x[h, i] * x[h, j]
  let e[h, i, j] = exp(score[h, i, j] - max(k: score[h, i, k]))
  y[h, i] = sum(j: e[h, i, j] * x[h, j]) / sum(j: e[h, i, j])
}
kernel g = grad(f, x)"""


def test_only_shares_with_a_task_take_workspace(build):
    library = build.library(SCORES, "-t", TARGETS[-1])

    def workspace(heads, shares):
        return library.call("g", {"H": heads, "T": 4096}, dict.fromkeys(["x", "d_y", "d_x"])).workspace(shares)

    assert workspace(1, 1) >= 4 * 4096**2
    assert workspace(1, 64) < 1.1 * workspace(1, 1)
    assert 2 * workspace(3, 1) < workspace(3, 64) < 1.1 * workspace(3, 3)


def test_the_runtime_takes_fewer_shares_where_memory_is_short(ckgen):
    if b"__asan_init" in PROGRAM.read_bytes():
        pytest.skip("a sanitizer needs more addresses than that")
    spec, x = ckgen.write("f.ck", SCORES), np.random.default_rng(0).normal(size=(16, 2048)).astype("f4")
    wanted = ckgen.run(spec, {"x": x, "d_y": x}, "-k", "g", "--threads", 1)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (220 << 20, 220 << 20))

    small_stacks = ["sh", "-c", 'ulimit -s 512 && exec "$@"', "sh"]
    got = ckgen.run(spec, {"x": x, "d_y": x}, "-k", "g", "--threads", 16, preexec_fn=cap, under=small_stacks)
    assert got["d_x"].tobytes() == wanted["d_x"].tobytes()


def run_python(script):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    command(sys.executable, "-c", script, env=environment | {"CKGEN_THREADS": "2"})


@pytest.mark.usefixtures("jit")
def test_the_jit_keeps_to_a_small_stack():
    run_python("""import ckgen, numpy, threading
steps = "".join(f"let a{at + 1}[n, d] = a{at}[n, d] / sum(e: a{at}[n, e]) + a{at}[n, 1023 - d] " for at in range(24))
total = " + ".join(f"a{at}[n, d]" for at in range(25))
kernel = ckgen.parse(f"kernel k[N](in a0: f32[N, 1024], out y: f32[N, 1024]) {{ {steps} y[n, d] = {total} }}")["k"]
x, results = numpy.ones((1, 1024), "f4"), []
wanted = kernel(x)
threading.stack_size(64 << 10)
thread = threading.Thread(target=lambda: results.append(kernel(x)))
thread.start()
thread.join()
assert (results[0] == wanted).all()""")


def test_python_may_fork_while_a_thread_compiles():
    """Before 3.12, a cached property held one lock for all objects."""
    run_python("""import ckgen, numpy, os, signal, threading, time
def scaled(factor):
    text = f"kernel k[N](in x: f32[N], out y: f32[N]) {{ y[i] = {factor} * x[i] }}"
    return ckgen.parse(text)["k"](numpy.ones(1, "f4"))[0]
busy = threading.Thread(target=lambda: [scaled(factor) for factor in range(10, 40)])
busy.start()
for _ in range(3):
    time.sleep(0.02)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(scaled(3) != 3))
    assert os.waitpid(child, 0)[1] == 0
busy.join()""")
