import pytest
from hypothesis import settings

from tollspark.session import spark_session

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    return spark_session(input_bytes=0)
