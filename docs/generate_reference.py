"""Write the reference pages of settings and commands from the code.

python -m docs.generate_reference
"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from haustra.settings import Settings
from haustra_server.cli import main as haustra

COMMAND = "python -m docs.generate_reference"
FOLDER = Path(__file__).parent / "reference"
NOTICE = f"<!-- Written from the code by `{COMMAND}`. Do not edit. -->"

SETTINGS_PREFACE = """# Settings

Every setting is an environment variable, and an empty one counts as not set. `haustra doctor` finds
a misspelt name."""
# Each heading stands before the named setting, and covers those that follow it in the class.
HEADINGS = {
    "data": "The archive",
    "ae_title": "DICOM",
    "priors_from": "The PACS",
    "http_host": "The web server",
    "oidc_issuer": "Single sign-on",
    "depth_model": "Models and workers",
    "export_days": "Exports and retention",
    "log_level": "Logs",
}

COMMANDS_PREFACE = """# Commands

Commands work on the archive that the [settings](settings.md) name. `haustra COMMAND --help` prints
what this page says of a command, and `haustra --version` prints the release."""


def row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"


def table_head(*headings: str) -> list[str]:
    return ["", row(*headings), "|---" * len(headings) + "|"]


def one_of(values: list[str]) -> str:
    return " Values: " + ", ".join(f"`{value}`" for value in values) + "."


def setting_row(name: str, field: FieldInfo) -> str:
    meaning = field.description or ""
    if get_origin(field.annotation) is Literal:
        meaning += one_of(list(get_args(field.annotation)))
    # A default folder differs between machines, so the description gives it.
    if field.default is None or isinstance(field.default, Path):
        default = ""
    elif isinstance(field.default, bool):
        default = f"`{str(field.default).lower()}`"
    else:
        default = f"`{field.default}`"
    return row(f"`HAUSTRA_{name.upper()}`", default, meaning)


def settings_page() -> Iterator[str]:
    yield SETTINGS_PREFACE
    for name, field in Settings.model_fields.items():
        if name in HEADINGS:
            yield f"\n## {HEADINGS[name]}"
            yield from table_head("Setting", "Default", "Meaning")
        yield setting_row(name, field)


def option_row(option: click.Option, context: click.Context) -> str:
    names = ", ".join(f"`{name}`" for name in option.opts + option.secondary_opts)
    meaning = option.help or ""
    metavar = option.make_metavar(context)
    if "|" in metavar:
        meaning += one_of(metavar.strip("[]").split("|"))
    elif not option.is_flag:
        names += " " + metavar.removesuffix(" RANGE")
    extra = option.get_help_extra(context)
    if "default" in extra:
        meaning += f" Default: {extra['default']}."
    if option.required:
        meaning += " Required."
    return row(names, meaning)


def command_sections(context: click.Context) -> Iterator[str]:
    """A command's section, and then those of the commands under it."""
    command = context.command
    level = "#" * len(context.command_path.split())
    yield f"\n{level} {context.command_path}\n"
    yield inspect.cleandoc(command.help or "")
    if isinstance(command, click.Group):
        yield from subcommand_sections(command, context)
        return
    if any(isinstance(each, click.Argument) for each in command.params):
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        yield f"\n```\n{usage}\n```"
    if options := [each for each in command.params if isinstance(each, click.Option)]:
        yield from table_head("Option", "Meaning")
        yield from (option_row(option, context) for option in options)


def subcommand_sections(group: click.Group, context: click.Context) -> Iterator[str]:
    for name in sorted(group.list_commands(context)):
        command = group.get_command(context, name)
        assert command is not None
        yield from command_sections(click.Context(command, context, name))


def commands_page() -> Iterator[str]:
    yield COMMANDS_PREFACE
    yield from subcommand_sections(haustra, click.Context(haustra, info_name="haustra"))


def pages() -> dict[Path, str]:
    lines = {"settings.md": settings_page(), "commands.md": commands_page()}
    return {FOLDER / name: "\n".join([NOTICE, "", *page, ""]) for name, page in lines.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
