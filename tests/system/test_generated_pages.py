"""The pages of settings and commands say what the code does."""

import click

from docs.generate_reference import COMMAND, HEADINGS, pages
from haustra.settings import Settings
from haustra_server.cli import main


def commands_under(command):
    yield command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands_under(command.get_command(context, name))


def test_the_pages_are_up_to_date():
    for path, text in pages().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is stale. Run `{COMMAND}`."


def test_every_setting_is_described():
    assert [name for name, field in Settings.model_fields.items() if not field.description] == []
    assert HEADINGS.keys() <= Settings.model_fields.keys()


def test_every_command_and_option_is_described():
    for command in commands_under(main):
        assert command.help, command.name
        options = [each for each in command.params if isinstance(each, click.Option)]
        assert [option.name for option in options if not option.help] == [], command.name
