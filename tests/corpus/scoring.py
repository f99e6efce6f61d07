"""The command that both scorers share: it runs a converter on each capture and applies a scenario's checks."""

import argparse
import json
import shlex
import subprocess
from pathlib import Path

# A check that fails for one reason often fails on every line of the scenario.
MOST_FAULTS_SHOWN = 6


def score(capture, command, checks, result_of):
    """Map each check that the capture can support to its faults."""
    files = sorted(capture.glob("*.jsonl"), reverse=True)
    about = json.loads((capture / "about.json").read_text("utf-8"))
    checks = [check for check in checks if check.__name__ not in about.get("skip", {})]
    run = subprocess.run(
        command.replace("{files}", shlex.join(map(str, files))), shell=True, capture_output=True, encoding="utf-8"
    )
    try:
        run.check_returncode()
        items = [json.loads(line) for line in run.stdout.split("\n") if line.strip()]
        result = result_of(items, about, "".join(file.read_text("utf-8") for file in files))
        return {check.__name__: list(check(result)) for check in checks}
    except (subprocess.CalledProcessError, ValueError, KeyError, TypeError) as failure:
        return {check.__name__: [f"no usable output: {failure!r} {run.stderr[-200:]}"] for check in checks}


def main(description, folder, checks, result_of):
    """`result_of(items, about, recorded_text)` makes what the checks are given."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command")
    parser.add_argument("--captures", type=Path, default=folder, help="a capture, or a folder of them")
    parser.add_argument("-v", "--verbose", action="store_true", help="print the faults")
    args = parser.parse_args()

    captures = sorted(about.parent for about in args.captures.rglob("about.json"))
    held = total = exact = 0
    for capture in captures:
        faults = score(capture, args.command, checks, result_of)
        failed = [name for name, found in faults.items() if found]
        held, total, exact = held + len(faults) - len(failed), total + len(faults), exact + (not failed)
        print(f"{capture.name:40} {len(faults) - len(failed):2}/{len(faults):<2} {' '.join(failed)}")
        for name in failed if args.verbose else ():
            print(*(f"    {name}: {fault}" for fault in faults[name][:MOST_FAULTS_SHOWN]), sep="\n")
    print(f"{held}/{total} checks, {exact}/{len(captures)} captures exact")
    return 0 if captures and held == total else 1
