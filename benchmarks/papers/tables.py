"""Saved results as Markdown tables."""

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from benchmarks.papers.ablation import ARMS, LITERAL
from benchmarks.papers.toll_grid import RECUT
from tollspark.learn.metrics import accuracy, confusion, macro_f1

TOLL_METHODS = ["1S-SVM", "2S-SVM", "MCC", "LG-MMC", "KMM", "TCA", "TOLL", RECUT]
MSIDA_METRICS = {"reviews": accuracy, "tweets": macro_f1}
_RESAMPLES = 1000


def markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        return "–" if pd.isna(value) else f"{value:.3f}" if isinstance(value, float) else str(value)

    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def toll_errors(rows: pd.DataFrame) -> pd.DataFrame:
    skewed = (rows["source_ratio"] - 0.5).abs() > 0.2
    rows = rows.assign(sources=np.where(skewed, "0.2, 0.8", "0.4, 0.6"))
    table = rows.pivot_table("error", ["task", "sources"], "method")[TOLL_METHODS]
    return table.rename_axis(["Task", "SPCR"]).reset_index()


def toll_tests(rows: pd.DataFrame) -> pd.DataFrame:
    """Wilcoxon's signed-rank test, two-sided, over the cells of the grid, each a mean of its draws."""
    cells = rows.pivot_table("error", ["task", "target", "source_ratio", "target_ratio"], "method")
    tests = []
    for method in (method for method in TOLL_METHODS if method != "TOLL"):
        excess = (cells["TOLL"] - cells[method]).dropna()
        wins = f"{(excess < 0).sum()} of {len(excess)}"
        tests.append((method, wins, f"{excess.mean():+.3f}", f"{wilcoxon(excess).pvalue:.2g}"))
    return pd.DataFrame(tests, columns=["Against", "Cells that TOLL wins", "TOLL's error minus theirs", "p"])


def tuning(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows.pivot_table("figure", "first", "later")
    return table.rename(index="θ1 = {}".format, columns="θ2 = {}".format).reset_index(names="")


def msida_figures(rows: pd.DataFrame, n_resamples: int = 0) -> pd.DataFrame:
    """Per corpus and method, the mean over targets: of all test posts in column 0, then of resamples of them."""
    figures = []
    for row in rows.itertuples():
        truth, predicted = (np.array(list(digits), int) for digits in (row.truth, row.predicted))
        # Seeded by the target, so that all methods meet the same resamples.
        drawn = np.random.default_rng(list(row.target.encode())).integers(len(truth), size=(n_resamples, len(truth)))
        n_classes, metric = max(truth.max(), predicted.max()) + 1, MSIDA_METRICS[row.corpus]
        figures.append([metric(confusion(truth[at], predicted[at], n_classes)) for at in (slice(None), *drawn)])
    return pd.DataFrame(figures, rows.index).groupby([rows["corpus"], rows["method"]], sort=False).mean()


def msida_comparison(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's figure, and its difference from MSIDA with a 95% paired bootstrap interval."""
    figures = msida_figures(rows[~rows["method"].str.contains("_threshold=")], _RESAMPLES)
    columns = {}
    for corpus, table in figures.groupby("corpus"):
        table = table.droplevel("corpus")
        gaps = (100 * (table - table.loc["MSIDA"])).drop("MSIDA")
        columns[corpus.capitalize()] = table[0]
        columns[f"{corpus.capitalize()}: points above MSIDA"] = gaps.apply(_with_interval, axis=1)
    return pd.DataFrame(columns).reindex(figures.index.unique("method")).reset_index(names="Method")


def _with_interval(gaps: pd.Series) -> str:
    low, high = gaps[1:].quantile([0.025, 0.975])
    return f"{gaps[0]:+.1f} ({low:+.1f} to {high:+.1f})"


def chosen_sources(rows: pd.DataFrame) -> pd.DataFrame:
    firsts = rows.drop_duplicates("target")
    same = [set(row.chosen) == set(row.similar) for row in firsts.itertuples()]
    return pd.DataFrame(
        {
            "Target": firsts["target"],
            "Greedy choice": firsts["chosen"].map(", ".join),
            "Same as similar K": np.where(same, "yes", "no"),
        }
    )


def ablation_figures(rows: pd.DataFrame) -> pd.DataFrame:
    """Means over targets, and on how many targets each arm does worse than the default."""
    columns = {}
    for suite, part in rows.groupby("suite"):
        table = part.pivot(index="target", columns="arm", values="figure")
        worse = table.lt(table["Default"], axis=0).sum()
        columns[suite] = {
            arm: f"{mean:.3f}" + (f" ({worse[arm]} of {len(table)})" if arm != "Default" else "")
            for arm, mean in table.mean().items()
        }
    return pd.DataFrame(columns).reindex([*ARMS, LITERAL]).dropna(how="all").reset_index(names="Pipeline")
