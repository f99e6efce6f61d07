"""Made-up Claude Code transcripts of any size, with their true totals."""

import json
import random
import uuid
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

_PIECES = ("import ", "if ", "result", " == ", '"name"', "\n", "\t", "[i]", "path.")
_COUNTS = {
    "input_tokens": (1, 50),
    "output_tokens": (20, 2000),
    "cache_creation_input_tokens": (0, 5000),
    "cache_read_input_tokens": (10_000, 150_000),
}


class Author:
    """About 7 kB and three lines a call: one to three content blocks, then a tool's result."""

    def __init__(self) -> None:
        self._random = random.Random(1)
        self._code = "".join(self._random.choices(_PIECES, k=20_000))
        self._clock = datetime(2026, 7, 1)
        self.totals: Counter[str] = Counter()

    def new_id(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))

    def extend(self, path: Path, session: str, size: int, agent: str | None = None) -> None:
        """Add at least one call, and about `size` bytes."""
        path.parent.mkdir(parents=True, exist_ok=True)
        place = {"isSidechain": bool(agent), "cwd": "/srv/app", "sessionId": session, "version": "2.1.235"}
        place |= {"userType": "external", "gitBranch": "main"} | ({"agentId": agent} if agent else {})
        with path.open("a", encoding="utf-8") as file:
            while size > 0:
                for row in self._call(bool(agent)):
                    self._clock += timedelta(seconds=1)
                    stamps = {"uuid": self.new_id(), "timestamp": f"{self._clock.isoformat()}.000Z"}
                    line = {"parentUuid": self.new_id()} | row | stamps | place
                    size -= file.write(json.dumps(line, separators=(",", ":")) + "\n")

    def _text(self, mean_length: int) -> str:
        start = self._random.randrange(20_000)
        return self._code[start : start + int(self._random.expovariate(1 / mean_length))]

    def _call(self, in_sub_agent: bool) -> list[dict]:
        key = self.new_id().replace("-", "")
        counts = {name: self._random.randint(*limits) for name, limits in _COUNTS.items()}
        self.totals.update(counts)
        writes = dict.fromkeys(("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"), 0)
        writes[f"ephemeral_{'5m' if in_sub_agent else '1h'}_input_tokens"] = counts["cache_creation_input_tokens"]
        blocks = [
            {"type": "thinking", "thinking": self._text(600)},
            {"type": "text", "text": self._text(200)},
            {"type": "tool_use", "id": f"toolu_{key}", "name": "Bash", "input": {"command": self._text(150)}},
        ]
        model = "claude-haiku-4-5-20251001" if in_sub_agent else "claude-opus-4-8"
        rows = []
        for block in blocks[self._random.randrange(3) :]:
            is_early = in_sub_agent and block["type"] != "tool_use"
            usage = counts | {"cache_creation": writes} | ({"output_tokens": 3} if is_early else {})
            message = {"model": model, "id": f"msg_{key}", "type": "message", "role": "assistant", "content": [block]}
            message |= {"stop_reason": None if is_early else "tool_use", "usage": usage}
            rows.append({"message": message, "requestId": f"req_{key}", "type": "assistant"})
        output = self._text(2000)
        result = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": f"toolu_{key}", "content": output}],
        }
        return [*rows, {"type": "user", "message": result, "toolUseResult": {"stdout": output}}]
