"""Bytes and hashes that users' folders depend on. A change in one of them would fail without any error."""

import numpy as np

from tests.sample_run import copy_of_run, tollspark
from tollspark.core.settings import Method
from tollspark.inputs.purged import keys_of_posts
from tollspark.store.cache import fingerprint
from tollspark.store.codec import pack
from tollspark.training.outside import score_table
from tollspark.training.sample import Answers, Sample


def test_what_decides_on_a_refit_has_the_second_releases_hashes():
    sample = Sample.of(["so good", "é bad"], [1, 0], ["en", ""])
    assert fingerprint(pack(sample)) == "b70da0ac475c5f06896c20d2"
    assert fingerprint(pack(Answers(posts=sample, random=np.array([True, False])))) == "1cfa4bad9d10600782fac20a"
    table = score_table("t.csv", [("so good", "", 1.5), ("bad", "", 0)], 0)
    assert fingerprint(pack(table)) == "1531ff9e53e203d7c716e27a"
    assert fingerprint(Method(seed=3).model_dump(exclude_defaults=True), 1) == "08fe923b26f4fc207a420476"


def test_a_purged_post_keeps_its_hashes():
    post = {"collection": "a", "id": "1871234567890123456", "text": "so good " * 20, "text_key": 7}
    assert sorted(keys_of_posts([post], [True], False)) == [
        -6766342029660015569, -5898149670036368704, -5393983932795867413, -944453693395864124,
        6657370909680917065, 8318251809926746202, 8730250291915988830,
    ]  # fmt: skip


def test_a_purge_knows_every_entry_that_a_run_leaves_in_the_cache(tmp_path):
    output = copy_of_run(tmp_path / "out")
    assert len(list(output.glob("cache/v1/*"))) > 10
    assert tollspark("purge", "--id", "404", output / "cache").code == 0
    assert [path for path in output.glob("cache/v1/**/*") if path.is_file()] == []
