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
    listed = sections(width=80)
    assert [heading[0] for heading in listed][:4] == ["1", "2", "3", "4"]
    assert list(listed["3. Label them"]) == ["select", "annotate", "labels", "judge"]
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


def commands_below(group, path=()):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            yield from commands_below(command, (*path, name))
        else:
            yield pytest.param((*path, name), command, id=" ".join((*path, name)))


def flags_by_heading(*arguments):
    printed = CliRunner().invoke(main, [*arguments, "--help"], catch_exceptions=False).output
    return {
        heading: [flag.replace("[no-]", "") for flag in re.findall(r"^  (?:-h, )?(-\S+)", rows, re.MULTILINE)]
        for heading, rows in re.findall(r"^(\w.*):\n((?:  .*\n)+)", printed, re.MULTILINE)
    }


@pytest.mark.parametrize(("path", "command"), list(commands_below(main)))
def test_every_flag_is_listed_once_in_a_short_section(path, command):
    listed = flags_by_heading(*path)
    options = [option for option in command.params if isinstance(option, click.Option)]
    flags = [flag for section in listed.values() for flag in section]

    assert sorted(flags) == sorted(["--help", *(option.opts[0] for option in options)])
    assert all(option.help for option in options)
    if len(flags) > 10:
        assert next(iter(listed)) == "Main options"
        assert len(listed["Main options"]) <= 6
        assert max(map(len, listed.values())) <= 12
        assert all(option.secondary_opts in ([], [f"--no-{option.opts[0][2:]}"]) for option in options)


def test_the_shared_settings_come_last_under_their_topics():
    listed = flags_by_heading("select")

    assert list(listed) == [
        "Main options",
        "Other options",
        "Shared settings for privacy",
        "Shared settings for sampling",
        "Shared settings for making items from spans",
        "Shared settings for targets",
    ]
    assert listed["Main options"] == ["-n", "--to", "--where", "--since", "--by"]
    assert "--stratify" in listed["Other options"]
    assert "--content" in listed["Shared settings for privacy"]
    assert "Shared settings for targets" not in flags_by_heading("show")
