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
        ours, peer = (f"{float(f'{figure:.3g}'):,g} {self.unit}" for figure in (self.ours, self.peer))
        return f"| {self.measure} | {ours} | {self.peer_name}: {peer} | {self.ours / self.peer:.2f}x | {self.target} |"
