"""How many of the runs that `select` chooses had failed, in chat logs whose outcome is known and is hidden from it."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click

COUNT, SEEDS = 30, 10


@click.command(help=__doc__)
@click.argument("chats", type=click.File(encoding="utf-8"))
def main(chats) -> None:
    """Each line has an `id`, OpenAI `messages`, and a `reward` that is below 1 for a failed run."""
    rows = [json.loads(line) for line in chats]
    failed = {str(row["id"]) for row in rows if row["reward"] < 1}
    longest = sorted(rows, key=lambda row: -len(row["messages"]))[:COUNT]
    with tempfile.TemporaryDirectory() as folder:
        blind = Path(folder, "chats.jsonl")
        blind.write_text("".join(json.dumps({"id": row["id"], "messages": row["messages"]}) + "\n" for row in rows))

        def share(*options: str) -> float:
            command = [sys.executable, "-m", "otel_runtree", "select", blind, "-n", str(COUNT), *options]
            lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
            ids = {str(json.loads(line)["attributes"]["id"]) for line in lines}
            assert len(ids & {str(row["id"]) for row in rows}) == COUNT
            return len(ids & failed) / COUNT

        by_seed = [share("--seed", str(seed)) for seed in range(SEEDS)]
        click.echo(f"select: {by_seed[0]:.0%}; over {SEEDS} seeds {statistics.mean(by_seed):.0%}")
        click.echo(f"select --controls 0: {share('--controls', '0'):.0%}")
    click.echo(f"longest first: {sum(str(row['id']) in failed for row in longest) / COUNT:.0%}")
    click.echo(f"at random: {len(failed) / len(rows):.0%}")


if __name__ == "__main__":
    main()
