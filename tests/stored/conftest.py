import shutil
from pathlib import Path

import pytest

from tollspark.fs.local import LocalFiles

V1, V2 = (Path(__file__).parent / version for version in ("v1", "v2"))


@pytest.fixture(scope="session")
def home():
    """The first release's files, at the path that they name each other by. Tests only read them."""
    folder = Path("/tmp/tollspark-stored")
    for path in filter(Path.is_file, V1.rglob("*")):
        copy = folder / path.relative_to(V1)
        if not copy.exists() or copy.read_bytes() != path.read_bytes():
            LocalFiles().write(str(copy), path.read_bytes())
    return folder


@pytest.fixture(params=["words", "labels", "table", "encoder", "outside", "tuned"])
def output(request, home, tmp_path):
    if request.param in ("encoder", "outside", "tuned"):
        pytest.importorskip("onnxruntime", reason="needs the encoder extra")
    return shutil.copytree((V2 if request.param == "tuned" else V1) / request.param, tmp_path / request.param)
