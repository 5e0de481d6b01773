"""The whole job on a file system that Python workers cannot open, as on HDFS."""

import shutil

from tests.pipeline.team import QUICK, exit_code, scores
from tollspark.store.output import find_run


def test_a_run_through_hadoop_gives_the_results_of_a_local_one(team, mount, tmp_path):
    for path in (team.folder / "sources.csv", team.target("kettle"), team.target("tram")):
        shutil.copy(path, tmp_path)
    targets = ["--targets", f"{mount}/kettle.parquet", "--targets", f"{mount}/tram.parquet"]
    assert exit_code("run", "--sources", f"{mount}/sources.csv", *targets, "--output", f"{mount}/out", *QUICK) == 0
    run = find_run(f"{mount}/out")
    assert (run.files.open_to_workers, run.manifest.computed) == (False, team.first.manifest.computed)
    assert len(scores(run)) == 140
    assert scores(run) == scores(team.first)
