"""Whichever allocation fails, a command gives its right result or an error, and leaves no file half made."""

import resource
import shutil

import numpy as np
import pytest
from ckrt import DEVICES
from conftest import ROOT
from generated import command

SPEC = """kernel f[T, D](in x: f32[T, D], in rate: f32, out y: f32[D]) {
  carry s[d < D] = 0
  scan t < T { s[d] = s[d] * rate + x[t, d] }
  y[d] = s[d]
}
kernel g = grad(f, rate)
"""
RUN = "run f.ck -k f x=x.npy rate=0.5 -o out"
COMMANDS = {
    "generate": "f.ck -o out -k f --ninja --fortran",
    "explain": "explain f.ck -k g -t avx2",
    "check": "check f.ck -k g -t ref T=3 D=2",
    "interpret": f"{RUN} -t ref",
    "threads": f"{RUN} -t c --threads 2",
    "cuda": f"{RUN} -t cuda --emulate",
    "metal": f"{RUN} -t metal --emulate",
    "et": f"{RUN} -t et --emulate",
}
STRIDES = {"cuda": 7, "metal": 13}  # Each run of these starts a compiler.


@pytest.fixture
def attempt(ckgen):
    """Runs a command in a clean folder, and gives the process and the files that it left."""
    ckgen.write("f.ck", SPEC)
    np.save(ckgen.folder / "x.npy", np.arange(6.0).reshape(2, 3).T)

    def run(words, **settings):
        shutil.rmtree(ckgen.folder / "out", ignore_errors=True)
        done = ckgen(*words.split(), **({"status": None} | settings))
        return done, {path.name: path.read_bytes() for path in ckgen.folder.glob("out/*")}

    return run


def assert_sound(got, wanted, where):
    (done, files), (good, good_files) = got, wanted
    if done.returncode:
        assert (done.returncode, files) == (1, {}) and "ckgen: error: " in done.stderr, (where, done.stderr)
    else:
        assert (done.stdout, files) == (good.stdout, good_files), where


@pytest.mark.parametrize("name", COMMANDS)
def test_each_allocation(request, build, attempt, name):
    if name in DEVICES:
        request.getfixturevalue(name)
    folder = build.once(
        "starve", lambda at: command("cc", "-shared", "-fPIC", ROOT / "tests/starve.c", "-o", at / "a.so")
    )
    # NVRTC and the loader abort when their own allocations fail.
    shim = {"LD_PRELOAD": folder / "a.so"} | ({"STARVE_OWN": 1} if name in DEVICES else {})
    wanted = attempt(COMMANDS[name], status=0)  # This also fills the cache.
    counted, _ = attempt(COMMANDS[name], status=0, env=shim | {"STARVE_AT": 0})
    count, refusals = int(counted.stderr.split()[-1]), 0
    # The middle of a long command is all arenas, which fail in one way.
    numbers = sorted({*range(1, 40), *range(1, count, count // 40 + 1), *range(max(count - 120, 1), count + 1)})
    for number in numbers[:: STRIDES.get(name, 1)]:
        got = attempt(COMMANDS[name], env=shim | {"STARVE_AT": number})
        assert_sound(got, wanted, number)
        refusals += got[0].returncode
    assert refusals > 5


def test_the_jit_under_a_cap_on_memory(attempt, jit):
    words, settings = f"{RUN} -t jit", {"env": {"CKGEN_CACHE": "/dev/null", "CC": "absent"}}
    wanted, statuses = attempt(words, status=0, **settings), []
    for mebibytes in range(16, 1024, 4):
        limit = (mebibytes << 20,) * 2
        got = attempt(words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit), **settings)  # noqa: B023
        assert_sound(got, wanted, mebibytes)
        statuses.append(got[0].returncode)
        if statuses[-3:] == [0, 0, 0]:
            break
    assert set(statuses) == {0, 1}
