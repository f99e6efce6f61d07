"""This checkout as a user gets it: built into a wheel, and run from elsewhere."""

import os
import subprocess
import sys

from integration.environments import ROOT


def build(folder):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(bin_folder, source):
    """Install a wheel or a URL, in place of any earlier build with the same version number."""
    pip = [bin_folder / "pip", "--quiet", "--quiet"]
    subprocess.run([*pip, "uninstall", "--yes", "otel-runtree"], check=True)
    subprocess.run([*pip, "install", "--no-compile", source], check=True)


def user_variables(bin_folder, home):
    """An environment that has neither this checkout nor the settings of whoever runs the tests."""
    return {"PATH": f"{bin_folder}{os.pathsep}{os.defpath}", "HOME": str(home), "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}
