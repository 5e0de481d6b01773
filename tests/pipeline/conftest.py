import pytest

from tests.pipeline.feed import Feed
from tests.pipeline.team import Team


@pytest.fixture(scope="session")
def first_night(spark, tmp_path_factory):
    """One cold run. Paths are part of the fingerprints, so every test works in this same folder."""
    team = Team(tmp_path_factory.mktemp("nightly") / "team")
    team.first = team.run()
    team.save()
    return team


@pytest.fixture
def team(first_night):
    first_night.restore()
    return first_night


@pytest.fixture
def feed(team, tmp_path):
    return Feed(tmp_path, team.out)
