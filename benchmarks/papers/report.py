"""tables.md and the plots, from whichever results the output folder holds."""

from pathlib import Path

from benchmarks.papers import plots, tables
from benchmarks.papers.protocol import saved_rows

_TABLES = {
    "toll": {"TOLL: balanced absolute error": tables.toll_errors, "TOLL: Wilcoxon's test": tables.toll_tests},
    "thresholds": {"MSIDA: macro-F1 on the tuning collections": tables.tuning},
    "msida": {
        "MSIDA: accuracy on reviews, macro-F1 on tweets": tables.msida_comparison,
        "MSIDA: chosen sources": tables.chosen_sources,
    },
    "ablation": {"Ablation (in brackets, the targets that do worse than by default)": tables.ablation_figures},
}
_PLOTS = {"toll": (plots.plot_toll_grid, "papers-toll.png"), "msida": (plots.plot_thresholds, "papers-thresholds.png")}


def write_report(output: Path) -> str:
    sections = []
    for part, makers in _TABLES.items():
        if (rows := saved_rows(output / part)).empty:
            continue
        sections += [f"## {title}\n\n{tables.markdown(make(rows))}\n" for title, make in makers.items()]
        if part in _PLOTS:
            plot, name = _PLOTS[part]
            plot(rows, output / name)
    text = "\n".join(sections)
    (output / "tables.md").write_text(text, encoding="utf-8")
    return text
