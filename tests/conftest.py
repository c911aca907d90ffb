"""Fixtures for every test, and the closing line of totals."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ckrt import DEVICES, Runtime

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = Path(os.environ.get("CKGEN") or ROOT / "ckgen").resolve()
IS_LOWERED = PROGRAM.parent.name == "lowered"  # see test_lowered.py

# Ranks stay on this machine, however few its cores, and talk through shared memory.
OPEN_MPI = json.loads((ROOT / "tests/open_mpi.json").read_text())  # bench/poisson.py reads it too

collect_ignore = ["python"]  # test_hosts.py runs those where PyTorch is

FLUSHING = ("metal", "et")  # These targets have no f64 either.

# A sanitizer exits with 1 by default, which would pass for a refusal.
for _sanitizer in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
    os.environ[_sanitizer] = "exitcode=99:allocator_may_return_null=1:" + os.environ.get(_sanitizer, "")
# At some addresses Clang 14's leak checker misreads the thread-local block of a library that was loaded late, and dies.
os.environ["ASAN_OPTIONS"] += ":intercept_tls_get_addr=0"


class Ckgen:
    """Runs the program under test in a test's own folder."""

    def __init__(self, folder):
        self.path = PROGRAM
        self.folder = folder

    def __call__(self, *arguments, status=0, env=None, under=(), **settings):
        """Gives the finished process, having asserted its exit status unless `status` is None.

        `env` adds to the environment, `under` is a command to put in front, and the rest goes to subprocess.run.
        """
        defaults = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 600}
        done = subprocess.run(
            [str(word) for word in (*under, self.path, *arguments)],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            encoding="utf-8",
            errors="replace",
            check=False,
            **(defaults | settings),
        )
        assert status in (None, done.returncode), f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def write(self, name, text):
        """Writes a file in the folder, and gives its path."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def assignments(self, values):
        """NAME=VALUE words for `ckgen run`, with each array saved as NAME.npy."""
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                np.save(self.folder / f"{name}.npy", value)
                yield f"{name}={name}.npy"
            else:
                yield f"{name}={value}"

    def run(self, spec, values, *options, **settings):
        """Runs a kernel on {name: array, number or path}, and gives {name: array}."""
        results = self.folder / "results"
        shutil.rmtree(results, ignore_errors=True)
        self("run", spec, *options, *self.assignments(values), "-o", results, **settings)
        return {path.stem: np.load(path) for path in results.glob("*.npy")}


def load_jit():
    """The runtime, or a skip if it has no JIT."""
    runtime = Runtime(PROGRAM)
    return runtime if runtime.has_jit() else pytest.skip("ckgen was built without LLVM")


@pytest.fixture(scope="session")
def jit():
    return load_jit()


def load_emulator(target):
    """The runtime, or a skip if it cannot emulate the target."""
    runtime = Runtime(PROGRAM)
    return runtime if runtime.can_emulate(target) else pytest.skip(f"the compiler for {target} is not installed")


@pytest.fixture(scope="session")
def cuda():
    return load_emulator("cuda")


@pytest.fixture(scope="session")
def metal():
    return load_emulator("metal")


@pytest.fixture(scope="session")
def et():
    return load_emulator("et")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    """Tests swap compilers behind one name, and must leave the user's cache alone."""
    monkeypatch.setenv("CKGEN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def ckgen(tmp_path):
    return Ckgen(tmp_path)


@pytest.fixture(scope="session")
def root():
    """The source tree."""
    return ROOT


@pytest.fixture(scope="session")
def tool():
    """tool(NAME) gives the path of a program, or skips the test."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Builds generated code in a folder that all the workers of a run share."""
    from generated import Builder  # It imports this file.

    folder = tmp_path_factory.getbasetemp()
    return Builder((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "built")


@pytest.fixture(scope="session")
def installed(build):
    """installed(FOLDER) gives the prefix of an installation in such a folder, and an environment that has it."""

    def install(name):
        from generated import command

        def make(at):
            command("make", "-s", "-C", PROGRAM.parent, "install", f"prefix={at / name}", "DESTDIR=")

        prefix = build.once(f"installed {name}", make) / name
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("MAKE", "CKGEN_PLUGINS"))}
        environment |= {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
        return prefix, environment | OPEN_MPI

    return install


@pytest.fixture(scope="session")
def hosts(build, installed):
    """The prefix that has PyTorch and ggml, and an environment whose Python has ckgen's package from pip."""
    from generated import command

    folder = ROOT / "build/hosts"
    if not (folder / "bin/python").exists():
        pytest.skip("PyTorch and ggml are not installed")
    prefix, environment = installed("prefix")
    pip = [folder / "bin/python", "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"]
    site = build.once("site", lambda at: command(*pip, "--target", at, prefix / "share/ckgen/python"))
    return folder, environment | {"PYTHONPATH": str(site)}


def pytest_configure(config):
    config.addinivalue_line("markers", "full_ieee: needs f64 or subnormal numbers, which some targets lack")
    config.addinivalue_line("markers", "on_device: runs on an emulator")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def is_impossible(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        return given.get("run") in FLUSHING and (
            item.get_closest_marker("full_ieee") or given.get("real") is np.float64
        )

    for item in items:
        given = item.callspec.params.values() if hasattr(item, "callspec") else []
        if any(isinstance(word, str) and word in DEVICES for word in (*given, *item.fixturenames)):
            item.add_marker("on_device")
    items[:] = [item for item in items if not is_impossible(item)]


def totals(config):
    """In CI every test package is installed, so a skip there means that something is broken."""
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    failures = ["failed", "error"] + (["skipped"] if os.environ.get("CI") == "true" else [])
    return len(stats.get("passed", [])), sum(len(stats.get(kind, [])) for kind in failures)


def is_controller(config):
    return not hasattr(config, "workerinput") and config.pluginmanager.has_plugin("terminalreporter")


def pytest_sessionfinish(session):
    if is_controller(session.config) and totals(session.config)[1] and not session.exitstatus:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_unconfigure(config):
    if is_controller(config):
        print("{} passed, {} failed".format(*totals(config)))
