"""What holds the project together: generated files, the direction of imports, and the manual's examples."""

import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest
from importlinter.cli import lint_imports

from schemas.generate import generated
from tollspark.cli import COMMANDS, tollspark
from tollspark.config import Config, load_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_generated_files_are_current():
    stale = [path.name for path, content in generated().items() if path.read_text() != content]
    assert not stale, "run python -m schemas.generate"


def test_imports_follow_the_layers():
    assert lint_imports(str(ROOT / "pyproject.toml"), no_cache=True) == 0


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.name)
def test_shipped_configurations_load(path):
    assert load_config(str(path)) != Config()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_uses_real_keys_options_and_pages(page):
    text = page.read_text()
    for block in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        Config.model_validate(tomllib.loads(block))
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for line in re.findall(r"^(?:\.venv/bin/)?tollspark ([a-z]+ [^|&>\n]*)", "\n".join(_code(text)), re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        assert name in COMMANDS, line
        command = tollspark.get_command(None, name)
        command = command.commands[words[0]] if isinstance(command, click.Group) else command
        options = {option for parameter in command.params for option in parameter.opts} | {"--help"}
        assert {word for word in words if word.startswith("--")} <= options, line


def _code(text):
    return [block.replace("\\\n", " ") for block in text.split("```")[1::2]]
