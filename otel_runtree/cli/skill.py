"""`otel-runtree skill`."""

from __future__ import annotations

from importlib.resources import files

import click


@click.command()
def skill() -> None:
    """Print a SKILL.md that teaches a coding agent these commands.

    Save it in your project as .agents/skills/otel-runtree/SKILL.md, or under .claude/skills/ for Claude Code.
    """
    # The Agent Skills format requires the file to lie in a folder that has the skill's name.
    click.echo((files("otel_runtree.cli") / "skills" / "otel-runtree" / "SKILL.md").read_bytes(), nl=False)
