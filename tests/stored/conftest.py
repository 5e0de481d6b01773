import shutil
from pathlib import Path

import pytest

from tollspark.fs.local import LocalFiles

V1 = Path(__file__).parent / "v1"


@pytest.fixture(scope="session")
def home():
    """The first release's files, at the path that they name each other by. Tests only read them."""
    folder = Path("/tmp/tollspark-stored")
    for path in filter(Path.is_file, V1.rglob("*")):
        copy = folder / path.relative_to(V1)
        if not copy.exists() or copy.read_bytes() != path.read_bytes():
            LocalFiles().write(str(copy), path.read_bytes())
    return folder


@pytest.fixture(params=["words", "labels", "table", "encoder", "outside"])
def output(request, home, tmp_path):
    if request.param in ("encoder", "outside"):
        pytest.importorskip("onnxruntime", reason="needs the encoder extra")
    return shutil.copytree(V1 / request.param, tmp_path / request.param)
