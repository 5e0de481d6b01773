import logging
import os
import uuid

import pytest
from hypothesis import settings

from tests.encoder import tiny
from tollspark.core.errors import InputError
from tollspark.encoder.checkpoint import require_extra
from tollspark.session import spark_session

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--nights", type=int, default=3, help="how many random sequences of nights to try")


def pytest_configure():
    """On a few rows, Spark spends its time compiling queries. The tests of spark-submit keep the defaults."""
    settings = "--conf spark.sql.codegen.factoryMode=NO_CODEGEN --conf spark.sql.codegen.cache.maxEntries=3000"
    os.environ.setdefault("PYSPARK_SUBMIT_ARGS", f"{settings} pyspark-shell")


@pytest.fixture(autouse=True)
def log_reaches_pytest(monkeypatch):
    """A command run by an earlier test sends the log to the terminal alone."""
    monkeypatch.setattr(logging.getLogger("tollspark"), "propagate", True)


@pytest.fixture(scope="session")
def spark():
    session = spark_session(input_bytes=0)
    # These would plan or compile each tiny query again.
    session.conf.set("spark.sql.codegen.wholeStage", "false")
    session.conf.set("spark.sql.adaptive.enabled", "false")
    session.conf.set("spark.sql.shuffle.partitions", "2")
    return session


@pytest.fixture
def mount(spark, tmp_path):
    """The test's folder behind a Hadoop URI, which Python cannot open by itself."""
    table = uuid.uuid4().hex
    spark.sparkContext._jsc.hadoopConfiguration().set(f"fs.viewfs.mounttable.{table}.link./data", tmp_path.as_uri())
    return f"viewfs://{table}/data"


@pytest.fixture(scope="session")
def save_model(tmp_path_factory):
    try:
        require_extra()
    except InputError:
        pytest.skip("needs the encoder extra")
    return lambda *arguments, **options: tiny.save_model(tmp_path_factory.mktemp("model"), *arguments, **options)


@pytest.fixture(scope="session")
def encoder(save_model):
    return save_model()


@pytest.fixture(scope="session")
def classifier(save_model):
    return save_model(labels=["negative", "neutral", "positive"])
