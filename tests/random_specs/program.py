"""The ckgen program: its strategies, and its interpreter."""

import os
import pickle
import re
import signal
import subprocess
import traceback

import numpy as np

from .cases import scatter_fields


class Fault(Exception):
    """Shrinking keeps `kind` the same, so that it does not drift to another fault or to an invalid spec."""

    def __init__(self, kind, detail):
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail


def run_tool(*command):
    try:
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", timeout=300)
    except subprocess.TimeoutExpired:
        raise Fault("timeout", " ".join(map(str, command))) from None


def require_success(tool, done):
    if done.returncode:
        message = re.search(r"error: (.*)", done.stderr)
        gist = re.sub(r"'[^']*'|‘[^’]*’|\d+", "_", message[1] if message else done.stderr[:80])
        raise Fault(f"{tool}: {gist}", f"status {done.returncode}\n{done.stderr[:1500]}")
    return done.stdout


def isolated(function, *arguments):
    """Calls in a child process, so that a crash or a hang is a Fault like any other."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)
            try:
                result = function(*arguments)
            except Fault as fault:
                result = fault
            except Exception:
                result = RuntimeError(traceback.format_exc())
            with open(writer, "wb") as pipe:
                pickle.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status):
        raise Fault("crash", signal.Signals(os.WTERMSIG(status)).name)
    result = pickle.loads(data)
    if isinstance(result, Exception):
        raise result
    return result


class Program:
    def __init__(self, path):
        self.path = path

    def __call__(self, *arguments):
        return require_success("ckgen", run_tool(self.path, *arguments))

    def strategies(self, spec, target):
        text = self("explain", spec, "-t", target)
        return sorted(set(re.findall(r"^ {6}([a-z][\w-]*) +\d+\.\d+", text, re.MULTILINE)))

    def run_arguments(self, spec, kernel, case, folder):
        """Saves the inputs in the folder, and gives the arguments of `ckgen` that run the case."""
        words = ["run", spec, "-k", kernel.name, *(f"{name}={value}" for name, value in case.sizes.items())]
        for name, values in case.inputs(kernel).items():
            np.save(folder / f"{name}.npy", values)
            words.append(f"{name}={folder / name}.npy")
        return words

    def check_slopes(self, spec, kernel, case):
        sizes = (f"{name}={value}" for name, value in case.sizes.items())
        done = run_tool(self.path, "check", spec, "-k", kernel.name, "-t", "ref", *sizes)
        if "finite differences give" in done.stdout or done.returncode not in (0, 1) or "internal" in done.stderr:
            raise Fault("slopes", done.stdout + done.stderr)

    def interpret(self, spec, kernel, case, folder):
        """Gives {name: array}, or None if the sizes are rightly refused."""
        results = folder / "reference"
        done = run_tool(self.path, *self.run_arguments(spec, kernel, case, folder), "-t", "ref", "-o", results)
        # The caller has had the spec accepted, so what remains to refuse is the sizes.
        if done.returncode == 1 and kernel.may_refuse and "internal" not in done.stderr:
            return None
        require_success("interpreter", done)
        names = [each.name for each in kernel.parameters() if each.role != "in"]
        return scatter_fields(kernel, {name: np.load(results / f"{name}.npy") for name in names})
