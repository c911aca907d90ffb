"""Runs batches of kernels on targets, and reports what disagrees with the interpreter."""

import shlex
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random

from .cases import agrees, describe_difference, random_case, scatter_fields
from .cpu import CpuTarget
from .device import DeviceTarget
from .disguises import disguise, write_spec
from .jit import JitTarget
from .kernels import random_kernel
from .program import Fault, Program, isolated
from .shrink import shrink

# A target is made from (name, program, options). It has `name`, `machine` (for explain), `available(folder)`
# and `build(spec, strategy, folder)`, which gives an object with `run(kernel, case)`; see CpuTarget and Library.
TARGETS = {"c": CpuTarget, "avx2": CpuTarget, "avx512": CpuTarget, "neon": CpuTarget}
TARGETS |= {f"jit-{name}": JitTarget for name in TARGETS}
DEVICES = dict.fromkeys(["cuda", "metal", "et"], DeviceTarget)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="random_specs.") as name:
        yield Path(name)


def compare(built, kernel, case, wanted):
    shown = disguise(kernel)
    require_agreement(kernel, scatter_fields(shown, isolated(built.run, shown, case)), wanted)


def require_agreement(kernel, got, wanted, kind="mismatch"):
    if (got is None) != (wanted is None):
        raise Fault(f"{kind} of refusals", f"the reference {'accepts' if got is None else 'refuses'} the sizes")
    for tensor in kernel.parameters():
        if wanted and tensor.name in wanted:
            pair = got[tensor.name], wanted[tensor.name]
            if not (matches := agrees(kernel, tensor, *pair)).all():
                raise Fault(kind, describe_difference(tensor.name, matches, *pair))


class Trials:
    def __init__(self, options):
        self.options = options
        self.program = Program(options.ckgen)
        self.totals = Counter()
        self.reported = set()
        self.offered = {}  # by kernel and machine
        self.targets = []
        with scratch() as folder:
            for name in options.targets:
                target = (TARGETS | DEVICES)[name](name, self.program, options)
                if target.available(folder):
                    self.targets.append(target)
                else:
                    print(f"skipping {name}, which this machine cannot run")

    @property
    def stopped(self):
        return self.totals["failures"] and not self.options.keep_going

    def survey(self, spec, targets):
        """Has the spec accepted, and gives the strategies of each target's machine."""
        self.program(spec, "-t", "c", "-o", spec.parent / "accepted")
        return {machine: self.program.strategies(spec, machine) for machine in {each.machine for each in targets}}

    def reference(self, spec, kernel, case, folder):
        """Gives the interpreter's results, once they agree with finite differences and with the plain kernel's."""
        results = self.program.interpret(spec, disguise(kernel), case, folder)
        plain = replace(kernel, has_calls=False, has_records=False)
        if plain != kernel:
            spec = write_spec(folder, [plain], "plain")
            require_agreement(kernel, results, self.program.interpret(spec, plain, case, folder), "disguise")
        if results is not None and kernel.gradient:
            self.program.check_slopes(spec, plain, case)
        return results

    def attempt(self, kernel, case, target, strategy):
        """Tries one kernel alone, as far as the arguments that are not None allow. Gives its Fault, or None."""
        with scratch() as folder:
            spec = write_spec(folder, [kernel])
            try:
                self.survey(spec, [] if case or target else self.targets)
                wanted = case and self.reference(spec, kernel, case, folder)
                built = target and target.build(spec, strategy, folder)
                if built and case:
                    compare(built, kernel, case, wanted)
            except Fault as fault:
                return None if "there is no strategy" in fault.detail else fault
        return None

    def report(self, fault, kernel, case=None, target=None, strategy=None):
        self.totals["failures"] += 1
        # An error message names its fault, so one example of each is enough.
        keys = {kernel.name, fault.kind} if ":" in fault.kind else {kernel.name}
        if keys & self.reported:
            return
        self.reported |= keys

        def still_fails(kernel, case):
            nonlocal fault
            other = self.attempt(kernel, case, target, strategy)
            if other and other.kind == fault.kind:
                fault = other
            return other is fault

        kernel, case = shrink(kernel, case, still_fails, self.options.shrink_seconds)
        if self.options.output:
            self.options.output.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{kernel.name}.", dir=self.options.output))
        spec = write_spec(folder, [kernel])
        words = self.program.run_arguments(spec, disguise(kernel), case, folder) if case else [spec]
        words += ["-t", target.name if target else "ref"] if target or case else []
        words += ["--emulate"] if case and isinstance(target, DeviceTarget) else []
        words += ["--strategy", strategy] if strategy else []
        command = shlex.join(map(str, [self.program.path, *words, "-o", folder / "out"]))
        again = f"--seed {kernel.name[1:]} --count 1 --cases {self.options.cases} -O{self.options.optimize}"
        again += f" --cc {shlex.quote(self.options.cc)}{' --gradients' * kernel.gradient}"
        again += f"{' --products' * self.options.products}{' --patterns' * self.options.patterns} --strategies 99"
        again += f" --targets {target.name}" if target else ""
        source = "".join(path.read_text() for path in sorted(folder.glob("*.ck"), reverse=True))
        text = f"FAILED {kernel.name}, {fault.kind}\n{fault.detail}\n{source}{command}\nUnshrunk: {again}\n"
        (folder / "report.txt").write_text(text)
        print(text, flush=True)

    def prepare(self, kernel):
        """Gives [(case, the interpreter's results)], or None after a fault."""
        random, case, pairs = Random(kernel.name), None, []
        with scratch() as folder:
            spec = write_spec(folder, [kernel])
            try:
                self.offered[kernel.name] = self.survey(spec, self.targets)
                for _ in range(self.options.cases):
                    if case := random_case(kernel, random):
                        pairs.append((case, self.reference(spec, kernel, case, folder)))
            except Fault as fault:
                self.report(fault, kernel, case)
                return None
        return pairs

    def is_chaotic(self, kernel, case, wanted):
        """Whether the interpreter disagrees with itself once the inputs are rounded otherwise."""
        outputs = [tensor for tensor in kernel.parameters() if tensor.name in wanted]
        for roundings in (2, -2, 1, -1):
            with scratch() as folder:
                spec = write_spec(folder, [kernel])
                other = self.program.interpret(spec, disguise(kernel), replace(case, nudged=roundings), folder)
            if not all(agrees(kernel, each, other[each.name], wanted[each.name]).all() for each in outputs):
                return True
        return False

    def run_build(self, prepared, target, strategy):
        with scratch() as folder:
            try:
                built = target.build(write_spec(folder, [kernel for kernel, _ in prepared]), strategy, folder)
            except Fault as fault:
                if len(prepared) == 1:
                    self.report(fault, prepared[0][0], None, target, strategy)
                    return
                failures = self.totals["failures"]
                for entry in prepared:
                    if not self.stopped:
                        self.run_build([entry], target, strategy)
                if self.totals["failures"] == failures:
                    self.totals["failures"] += 1
                    print(f"FAILED only together: {[kernel.name for kernel, _ in prepared]}\n{fault.detail}")
                return
            for kernel, pairs in prepared:
                for case, wanted in [] if self.stopped else pairs:
                    self.totals["refused calls" if wanted is None else "calls"] += 1
                    try:
                        compare(built, kernel, case, wanted)
                    except Fault as fault:
                        if fault.kind == "mismatch" and kernel.gradient and self.is_chaotic(kernel, case, wanted):
                            self.totals["chaotic calls"] += 1
                            continue
                        self.report(fault, kernel, case, target, strategy)
                        break

    def run_batch(self, seeds):
        self.totals["kernels"] += len(seeds)
        flavours = self.options.gradients, self.options.products, self.options.patterns
        kernels = (random_kernel(seed, self.options.targets, *flavours) for seed in seeds)
        prepared = [(kernel, pairs) for kernel in kernels if not self.stopped and (pairs := self.prepare(kernel))]
        random = Random(seeds[0])
        for target in self.targets if prepared else []:
            offered = {kernel.name: self.offered[kernel.name][target.machine] for kernel, _ in prepared}
            names = sorted(set().union(*offered.values()))
            always = [None] if target.name in DEVICES else [None, "every-form", "every-class", "every-piece"]
            for strategy in [*always, *random.sample(names, min(len(names), self.options.strategies))]:
                if not self.stopped:
                    chosen = [entry for entry in prepared if strategy in [*always, *offered[entry[0].name]]]
                    self.run_build(chosen, target, strategy)
