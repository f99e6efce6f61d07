import inspect
import re

import click
import pytest
from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.cli.task import task


def sections(*arguments, width):
    """The summary of each command that the help lists, by heading and name."""
    printed = CliRunner().invoke(main, [*arguments, "--help"], terminal_width=width, catch_exceptions=False).output
    assert max(map(len, printed.splitlines()[1:])) <= width
    found = re.findall(r"^(\w.*):\n((?:  .*\n)+)", printed, re.MULTILINE)
    return {
        heading: {name: " ".join(text.split()) for name, text in re.findall(r"^  (\w+) (.*(?:\n   .*)*)", rows, re.M)}
        for heading, rows in found
        if heading != "Options"
    }


def test_commands_are_listed_by_task():
    assert list(sections(width=80)["Choose, label and export"]) == ["select", "annotate", "labels", "judge", "export"]
    assert list(sections("task", width=80)["Report"]) == ["show", "list", "export"]


@pytest.mark.parametrize("width", [50, 80])
@pytest.mark.parametrize(("group", "arguments"), [(main, []), (task, ["task"])], ids=["main", "task"])
def test_every_command_is_listed_once_with_its_whole_summary(group, arguments, width):
    context = click.Context(group)
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    listed = [row for rows in sections(*arguments, width=width).values() for row in rows.items()]

    assert [name for name, _ in listed] == [name for name, command in commands.items() if not command.hidden]
    for name, summary in listed:
        assert summary == inspect.cleandoc(commands[name].help).splitlines()[0]
        assert re.search(r"\w\.$", summary)
