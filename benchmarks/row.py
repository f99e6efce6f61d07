"""One line of the benchmark table."""

from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    ours: float
    peer: float
    unit: str
    peer_name: str
    target: str

    def __str__(self) -> str:
        figures = f"{self.ours:.3g} {self.unit}; {self.peer_name}: {self.peer:.3g} {self.unit}"
        return f"{self.measure}: {figures}; {self.ours / self.peer:.2f}x (target: {self.target})"
