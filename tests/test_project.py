"""What holds the project together: generated files, the direction of imports, and the manual's examples."""

import ast
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pydantic
import pytest

from schemas.generate import generated
from tollspark.cli import COMMANDS, tollspark
from tollspark.config import Config, load_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# What Spark Connect lacks. `F.broadcast` is only a hint for joins.
CLASSIC_SPARK = {
    "SparkContext", "sparkContext", "RDD", "rdd", "Broadcast", "parallelize", "py4j",
    "_sc", "_jvm", "_jsc", "_jdf", "_jc", "_jsparkSession", "_gateway",
}  # fmt: skip


@pytest.mark.skipif(pydantic.VERSION.split(".")[1] in ("7", "8", "9", "10"), reason="writes schemas in another style")
def test_generated_files_are_current():
    stale = [path.name for path, content in generated().items() if path.read_text() != content]
    assert not stale, "run python -m schemas.generate"


def test_imports_follow_the_layers():
    """In a process of its own, since import-linter turns every other logger off."""
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_only_the_executor_the_hadoop_file_system_and_the_session_touch_what_spark_connect_lacks():
    assert _modules_naming(CLASSIC_SPARK) == {"spark/executor.py", "fs/hadoop.py", "session.py"}


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.name)
def test_shipped_configurations_load(path):
    assert load_config(str(path)) != Config()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_uses_real_keys_options_and_pages(page):
    text = page.read_text()
    for block in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        Config.model_validate(tomllib.loads(block))
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings}, anchor
    for line in re.findall(r"^(?:\.venv/bin/)?tollspark ([a-z]+ [^|&>\n]*)", "\n".join(_code(text)), re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        assert name in COMMANDS, line
        command = tollspark.get_command(None, name)
        command = command.commands[words[0]] if isinstance(command, click.Group) else command
        options = {option for parameter in command.params for option in parameter.opts} | {"--help"}
        assert {word for word in words if word.startswith("--")} <= options, line


def _modules_naming(words):
    """The package's modules that have one of these as a name, an attribute or an import."""
    package = ROOT / "tollspark"
    return {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        for _, value in ast.iter_fields(node)
        if isinstance(value, str) and not isinstance(node, ast.Constant) and words.intersection(value.split("."))
    }


def _code(text):
    return [block.replace("\\\n", " ") for block in text.split("```")[1::2]]
