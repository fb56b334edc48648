"""The audit's budget. It depends on the data and the function, never on elapsed time."""

import math
from dataclasses import dataclass

from gfbacktest.audit.probes import ProbeRound
from gfbacktest.data.market import Market

CALL_OVERHEAD_CELLS = 50_000  # the fixed cost of one call of pandas code, in table cells
MAX_VECTORIZED_CALL_COUNT = 30_000  # more Python calls than this indicate a loop over dates
MAX_PROBED_TARGETS = 20  # for a function that is called once for each target


@dataclass(frozen=True)
class Budget:
    """The number of cutoffs to test, and the probe rounds that select them."""

    cutoff_count: int
    probe_rounds: tuple[ProbeRound, ...] = ()

    @property
    def call_count(self) -> int:
        return self.cutoff_count + sum(probe_round.call_count for probe_round in self.probe_rounds)


# Spacings of 19 and 9 avoid resonance with common lookbacks, such as 20, 63 and 126.
THOROUGH_PROBE_ROUNDS = ProbeRound(19, 19, 5), *(ProbeRound(8, gap, 5) for gap in (32, 128, 512))
REDUCED_BUDGET = Budget(20, (ProbeRound(9, 9), ProbeRound(2, 64)))
MINIMAL_BUDGET = Budget(5)


def compute_budget(
    market: Market, day_count: int, python_call_count: int, repeat_count: int, every_day: bool
) -> Budget:
    """Return the budget for one of `repeat_count` audits of a function on `market`."""
    if every_day:
        return Budget(day_count)
    if market.current_target:
        repeat_count *= len(market.targets)
        stride = math.ceil(len(market.targets) / MAX_PROBED_TARGETS)
        if market.targets.index(market.current_target) % stride:
            return Budget(REDUCED_BUDGET.cutoff_count)
    if python_call_count > MAX_VECTORIZED_CALL_COUNT:
        return REDUCED_BUDGET
    return select_budget(day_count, (market.close.size + CALL_OVERHEAD_CELLS) * repeat_count)


def select_budget(day_count: int, cell_count: int) -> Budget:
    if cell_count <= 300_000:
        return Budget(max(100, day_count // 32), THOROUGH_PROBE_ROUNDS)
    return Budget(50, THOROUGH_PROBE_ROUNDS) if cell_count <= 1_000_000 else REDUCED_BUDGET
