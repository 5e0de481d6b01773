import re

import pytest

from tollspark.config import Config, load_config
from tollspark.core.errors import InputError


def written(tmp_path, content):
    path = tmp_path / "job.toml"
    path.write_bytes(content)
    return str(path)


def test_no_file_is_needed():
    assert load_config() == Config()


def test_overrides_beat_the_file_which_beats_the_defaults(tmp_path):
    path = written(tmp_path, b"\xef\xbb\xbfseed = 3\n[toll]\nband = 0.2\ncost = 3\n[[sources]]\npath = 'a.csv'")
    config = load_config(path, ["toll.band=0.1", "toll.band=0.3"])
    assert (config.seed, config.toll.band, config.toll.cost, config.sources[0].path) == (3, 0.3, 3, "a.csv")
    assert config.toll.influence == Config().toll.influence


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("toll.enabled=false", False),
        ("toll.enabled=False", False),
        ("selection.n_sources = 7", 7),
        ("toll.band=1e-2", 0.01),
        ("members.representation=sfa", "sfa"),
        ("members.representation = sfa", "sfa"),
        ('members.representation="sfa"', "sfa"),
        ("run.cache=/data/day=1", "/data/day=1"),
        ("run.cache=2026", "2026"),
        ("run.cache=2026-01-31", "2026-01-31"),
    ],
)
def test_set_reads_a_value_as_its_keys_type(override, value):
    section, name = override.split("=")[0].strip().split(".")
    assert getattr(getattr(load_config(None, [override]), section), name) == value


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("sede", "seed"),
        ("toll.bnad", "toll.band"),
        ("tol.band", "toll.band"),
        ("n_sources", "selection.n_sources"),
        ("selection.n_pivots", "members.n_pivots"),
        ("selection.n-sources", "selection.n_sources"),
    ],
)
def test_a_typo_names_the_nearest_key(typed, nearest):
    with pytest.raises(InputError, match=re.escape(f"no key `{typed}`; the nearest is `{nearest}`")):
        load_config(None, [f"{typed}=1"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["seed"], "key=value"),
        (["seed=many"], "`seed`.*integer"),
        (["seed=1.5"], "`seed`.*integer"),
        (["toll.cost=1"], "`toll.cost`.*greater than 1"),
        (["toll.cost=inf"], "`toll.cost`.*finite"),
        (["members.representation=lsa"], "'scl', 'sfa'"),
        (["seed=1", "seed.x=1"], "not a section"),
        (["toll=off"], "`toll`"),
        (["members.combinations=true", "selection.n_sources=9"], "at most 6"),
        (["members.pooled=false", "selection.n_sources=0"], "at least 1"),
    ],
)
def test_bad_values_are_explained_in_one_paragraph(overrides, message):
    with pytest.raises(InputError, match=message) as caught:
        load_config(None, overrides)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"seed = = 1", "line 1"), ("seed = 1".encode("utf-16"), "UTF-8"), (b"[[sources]]\npth = 'a'", "`sources.path`")],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=f"job.toml.*{message}"):
        load_config(written(tmp_path, content))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.toml", tmp_path):
        with pytest.raises(InputError, match=f"Cannot read.*{path.name}"):
            load_config(str(path))
