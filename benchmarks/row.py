"""One line of the benchmark table."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    ours: float
    peer: float
    unit: str
    peer_name: str
    target: str
    ratio: float | None = None

    @classmethod
    def of_rounds(
        cls, measure: str, ours: Sequence[float], peer: Sequence[float], unit: str, peer_name: str, target: str
    ) -> "Row":
        """For rounds in which the two took turns. A machine's speed drifts, so each round has a ratio of its own."""
        ratio = statistics.median(own / other for own, other in zip(ours, peer, strict=True))
        return cls(measure, statistics.median(ours), statistics.median(peer), unit, peer_name, target, ratio)

    def __str__(self) -> str:
        ours, peer = (f"{float(f'{figure:.3g}'):,g} {self.unit}" for figure in (self.ours, self.peer))
        ratio = self.ours / self.peer if self.ratio is None else self.ratio
        return f"| {self.measure} | {ours} | {self.peer_name}: {peer} | {ratio:.2f}x | {self.target} |"
