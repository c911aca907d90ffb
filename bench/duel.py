"""A table of ckgen against plain C alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from runner import Runner
from table import Figures, Table
from timing import Timings
from trial import Trial
from workload import Workload


@dataclass(frozen=True)
class Duel:
    plain_file: str
    plain_flags: Sequence[str]
    targets: str

    def measure(self, runner: Runner, workload: Workload) -> Figures:
        toolchain, kernel = runner.toolchain, workload.kernel
        trial = Trial(toolchain, workload)
        timers = {
            "plain C": trial.timer("plain C", toolchain.plain(kernel, self.plain_file, self.plain_flags)),
            "ckgen": trial.timer("ckgen", toolchain.generated(kernel, self.targets)),
        }
        timings = Timings(timers, runner.rounds)
        times = {f"{name}, µs": timings.microseconds(name) for name in timers}
        return times | {"speed": timings.speed("ckgen", "plain C")}

    def fill(self, runner: Runner, name: str, caption: str, workloads: list[Workload]) -> None:
        jobs = [(each.name, each.describe(), partial(self.measure, runner, each)) for each in workloads]
        runner.fill(Table(name, caption, ["ckgen, µs", "plain C, µs", "speed"], "speed"), jobs)
