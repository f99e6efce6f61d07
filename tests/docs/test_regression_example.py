"""The example of a gate, as its README tells it."""

import os
import shutil
import sysconfig

import pytest

from tests.docs.pages import ROOT, Block, Reader, blocks


@pytest.mark.slow
def test_the_gate_catches_what_the_fix_broke(tmp_path):
    folder = shutil.copytree(ROOT / "examples/regression", tmp_path / "example")
    variables = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.defpath, "GITHUB_STEP_SUMMARY": "summary.md"}
    reader = Reader(folder, os.environ | variables, None)
    for block in blocks(folder / "README.md"):
        reader.follow(Block("sh", block.code.partition("run: |")[2]) if block.language == "yaml" else block)
    assert "**The gate passed.**" in (folder / "summary.md").read_text("utf-8")
