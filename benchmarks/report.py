"""Results as a table, as JSON and as a chart."""

import dataclasses
import json
import statistics
from collections import defaultdict
from pathlib import Path

from rich import box
from rich.table import Table

from .measure import Result


def by_work(results: list[Result]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.work].append(result)
    return groups


def mean_speedup(results: list[Result]) -> float:
    return statistics.geometric_mean(result.speedup for result in results)


def replaced_peer(results: list[Result]) -> str:
    """The package that we replace is the first case's first peer. Large cases may leave it out, as too slow."""
    return list(results[0].seconds)[1]


def mean_speedup_over_replaced(results: list[Result]) -> float:
    return statistics.geometric_mean(filter(None, (result.speedup_over(replaced_peer(results)) for result in results)))


def _megabytes(count: int | None) -> str:
    return "n/a" if count is None else f"{count / 2**20:.1f}"


def table(results: list[Result]) -> Table:
    rows = Table("Work and shape", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Ours ms", "Over replaced", "Fastest peer", "Its ms", "Speed-up", "Our MB", "Its MB", "Of ceiling"):
        rows.add_column(heading, justify="left" if heading == "Fastest peer" else "right")
    for work, group in by_work(results).items():
        rows.add_row(
            work, "", f"{mean_speedup_over_replaced(group):.1f}×", "", "", f"{mean_speedup(group):.1f}×", style="bold"
        )
        for result in group:
            peer, over_replaced = result.best_peer, result.speedup_over(replaced_peer(group))
            rows.add_row(
                f"  {result.shape}",
                f"{result.seconds['ours'] * 1e3:.3f}",
                f"{over_replaced:.1f}×" if over_replaced else "",
                peer,
                f"{result.seconds[peer] * 1e3:.3f}",
                f"{result.speedup:.1f}×",
                _megabytes(result.peak_bytes["ours"]),
                _megabytes(result.peak_bytes[peer]),
                f"{result.ceiling_share:.0%}",
            )
            for name, seconds in result.floors.items():
                rows.add_row(f"    {name}", f"{seconds * 1e3:.3f}")
    rows.caption = "Bold rows are geometric means. MB is the peak that one call adds."
    return rows


def _ratio(result: Result) -> str:
    return f"{result.speedup:.{0 if result.speedup >= 9.95 else 1}f}"


def wide_table(results: list[Result]) -> str:
    """Markdown, with a column for each condition. Two figures are without and with the backward pass."""
    conditions = list(dict.fromkeys(result.condition for result in results))
    cells: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        cells[result.work.removesuffix(" + backward")][result.condition].append(_ratio(result))
    rows = [["Work", *conditions], ["---", *["--:"] * len(conditions)]]
    rows += [[work, *("/".join(found[name]) for name in conditions)] for work, found in cells.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def read_json(path: Path) -> list[Result]:
    names = [field.name for field in dataclasses.fields(Result)]
    return [Result(*(result[name] for name in names)) for result in json.loads(path.read_text())["results"]]


def write_json(path: Path, machine: dict[str, object], results: list[Result]) -> None:
    content = {
        "machine": machine,
        "mean_speedups": {work: mean_speedup(group) for work, group in by_work(results).items()},
        "mean_speedups_over_replaced": {
            work: mean_speedup_over_replaced(group) for work, group in by_work(results).items()
        },
        "results": [dataclasses.asdict(result) | {"speedup": result.speedup} for result in results],
    }
    path.write_text(json.dumps(content, indent=1) + "\n")


def write_chart(path: Path, title: str, results: list[Result]) -> None:
    from matplotlib.figure import Figure

    groups = by_work(results)
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(groups)), layout="constrained")
    axes = figure.subplots()
    for place, group in enumerate(groups.values()):
        speedups, mean = [result.speedup for result in group], mean_speedup(group)
        axes.barh(place, mean - 1, left=1, height=0.7, color="#8fb8de")
        axes.plot(speedups, [place] * len(group), ".", color="#1d3557")
        axes.annotate(f"{mean:.1f}×", (max(speedups), place), (6, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.set(xscale="log", ylim=(len(groups) - 0.4, -0.6), title=title)
    axes.set_xlim(right=2.5 * max(result.speedup for result in results))
    axes.set_xlabel("Speed-up over the fastest peer (bar: geometric mean; dots: shapes)")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
