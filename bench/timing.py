"""Times contenders turn by turn, so that a change in the machine's speed reaches all of them alike."""

from statistics import median

from trial import Timer

SECONDS_A_TURN = 0.004


class Timings:
    def __init__(self, timers: dict[str, Timer], rounds: int) -> None:
        calls = {name: max(1, int(SECONDS_A_TURN / timer(2))) for name, timer in timers.items()}
        self.rounds = [{name: timer(calls[name]) for name, timer in timers.items()} for _ in range(rounds)]

    def microseconds(self, contender: str) -> float:
        return 1e6 * median(seconds[contender] for seconds in self.rounds)

    def speed(self, contender: str, beside: str) -> float:
        """Above 1 is faster. The ratio is taken within each round, where the two met the same conditions."""
        return median(seconds[beside] / seconds[contender] for seconds in self.rounds)
