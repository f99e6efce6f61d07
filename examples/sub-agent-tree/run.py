"""Start Potato, run an agent beside it, and print the labels at the end."""

import argparse
import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).parent
RUNTREE = [sys.executable, "-m", "otel_runtree"]
TARGETS = {
    "folder": "{folder}",
    "webhook": "potato+http://127.0.0.1:{port}",
    "otlp": "otlp+http://127.0.0.1:{port}/api/traces/otel",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/sub-agent-tree"))
    parser.add_argument("--port", default="8000")
    parser.add_argument("--route", choices=TARGETS, default="folder")
    parser.add_argument("--detail", choices=["calls", "agents"], default="calls")
    options = parser.parse_args()
    folder, project = options.folder, options.folder / ".potato"

    variables = os.environ | {"OTEL_RUNTREE_DETAIL": options.detail, "OTEL_RUNTREE_POTATO_SETTLE": "1"}
    if not project.exists():
        # Two runs before the start, from which `annotate` learns the names of the sub-agents.
        subprocess.run([*RUNTREE, "demo", folder], stdout=subprocess.DEVNULL, env=variables, check=True)
        if options.detail == "agents":
            use_own_config(project)

    command = [*RUNTREE, "annotate", folder, "--port", options.port]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as potato:
        try:
            if not any(line.startswith("Potato is ready") for line in potato.stdout):
                sys.exit(1)
            print(f"Open http://127.0.0.1:{options.port}, sign in with any name, and click `researcher` in the tree.")
            print("Here: Enter runs the agent again, `late` adds a late span, Ctrl-C ends.", flush=True)
            variables["OTEL_RUNTREE_POTATO_API_KEY"] = (project / "api-key").read_text("utf-8").strip()
            target = TARGETS[options.route].format(folder=folder, port=options.port)
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                subprocess.run([sys.executable, HERE / "agent.py", target], env=variables)
                potato.wait()
        finally:
            potato.terminate()
    subprocess.run([*RUNTREE, "labels", folder], check=True)


def use_own_config(project):
    key = secrets.token_hex(16)
    project.mkdir(mode=0o700)
    (project / "api-key").write_text(key, "utf-8")
    (project / "config.yaml").write_text((HERE / "config.yaml").read_text("utf-8").replace("CHANGE-ME", key), "utf-8")


if __name__ == "__main__":
    main()
