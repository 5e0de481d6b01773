"""Saved results as plots."""

import io
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.papers.protocol import paper_method
from benchmarks.papers.tables import TOLL_METHODS, msida_figures
from benchmarks.papers.toll_grid import SOURCE_RATIOS

# Okabe and Ito's colours, which survive colour blindness.
_COLOURS = ["#999999", "#56B4E9", "#0072B2", "#CC79A7", "#E69F00", "#009E73", "#D55E00", "#000000"]
_MARKERS = "v^sDPXo."
_THRESHOLD_NAMES = {"first_threshold": "θ1", "later_threshold": "θ2"}
_TITLES = {"reviews": "Reviews: accuracy", "tweets": "Tweets: macro-F1"}


def plot_toll_grid(rows: pd.DataFrame, path: Path) -> None:
    figure = Figure((11, 5.8), layout="constrained")
    panels = rows.groupby(["target_ratio", "task"])
    grid = figure.subplots(rows["target_ratio"].nunique(), rows["task"].nunique(), sharex=True, sharey="col")
    for axes, ((ratio, task), part) in zip(grid.flat, panels, strict=True):
        errors = part.pivot_table("error", "source_ratio", "method")
        for method, colour, marker in zip(TOLL_METHODS, _COLOURS, _MARKERS, strict=True):
            if method in errors:
                width = 2.8 if method == "TOLL" else 1.2
                axes.plot(errors[method], color=colour, marker=marker, markersize=4, linewidth=width, label=method)
        axes.set_title(f"{task}; TPCR {ratio}", fontsize=10)
        axes.set_xticks(SOURCE_RATIOS)
    figure.supxlabel("Share of positives in the sources (SPCR)", fontsize=10)
    figure.supylabel("Balanced absolute error (lower is better)", fontsize=10)
    figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=8, frameon=False)
    _save(figure, path)


def plot_thresholds(rows: pd.DataFrame, path: Path) -> None:
    figure, settings = Figure((9, 3.5), layout="constrained"), paper_method().msida
    corpora = msida_figures(rows)[0].groupby("corpus")
    for axes, (corpus, figures) in zip(figure.subplots(1, len(corpora), squeeze=False).flat, corpora, strict=True):
        figures = figures.droplevel("corpus")
        for (name, symbol), colour in zip(_THRESHOLD_NAMES.items(), ("#0072B2", "#D55E00"), strict=True):
            curve = {float(key.partition("=")[2]): value for key, value in figures.items() if key.startswith(name)}
            curve[getattr(settings, name)] = figures["MSIDA"]
            axes.plot(pd.Series(curve).sort_index(), marker="o", color=colour, label=f"MSIDA, varying {symbol}")
        axes.axhline(figures["All source classifiers"], color="black", linestyle="--", label="Its members, averaged")
        axes.set(title=_TITLES[corpus], xlabel="Threshold on confidence")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=100)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)
