"""Results as Markdown tables and as a chart."""

import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from contenders import OURS
from memory import Footprint
from race import Heat

Results = Mapping[str, Sequence[Heat]]
MEAN = "geometric mean"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading, and all columns but the first are aligned to the right."""
    first, *others = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in (rows[0], rule, *rows[1:]))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def mean_cell(ratios: Iterable[float | None]) -> str:
    """The geometric mean of those that were measured."""
    known = [ratio for ratio in ratios if ratio]
    return cell(statistics.geometric_mean(known) if known else None)


def milliseconds(heat: Heat, name: str) -> str:
    return f"{1e3 * heat.seconds[name]:.3f}" if name in heat.seconds else "-"


def megabytes(footprint: Footprint | None) -> str:
    return cell(None if footprint is None else footprint.added / 1e6)


def failures(title: str, heats: Iterable[Heat]) -> bool:
    """Print them, and say whether there were any."""
    found = [(heat.input, *failure) for heat in heats for failure in heat.failures.items()]
    for source, name, reason in found:
        print(f"{name} failed at {title} on {source}: {reason}", file=sys.stderr)
    return bool(found)


def comparison(
    title: str, heats: Sequence[Heat], timed: Sequence[str], pairs: Sequence[tuple[str, str]]
) -> str:
    """The milliseconds of the `timed` entries, and the ratio of the times of each pair."""
    rows = [[title, *(f"{name} (ms)" for name in timed), *map(" / ".join, pairs)]]
    for heat in heats:
        times = (milliseconds(heat, name) for name in timed)
        rows.append([heat.input, *times, *(cell(heat.ratio(*pair)) for pair in pairs)])
    means = (mean_cell(heat.ratio(*pair) for heat in heats) for pair in pairs)
    return table([*rows, [MEAN, *[""] * len(timed), *means]])


def _speedups(heats: Sequence[Heat], contender: str) -> list[float]:
    return [ratio for heat in heats if (ratio := heat.speedup(contender)) is not None]


def details(workload: str, heats: Sequence[Heat]) -> str:
    """Each contender's milliseconds on each input, and sparsec's speed-ups."""
    names = list(dict.fromkeys(name for heat in heats for name in heat.seconds))
    ours = [name for name in OURS if name in names]
    rows = [[f"{workload} (ms)", *names, *(f"{name} speed-up" for name in ours)]]
    for heat in heats:
        times = (milliseconds(heat, name) for name in names)
        rows.append([heat.input, *times, *map(cell, map(heat.speedup, ours))])
    return table(rows)


def summary(results: Results, title: str = "speed-up over the fastest peer") -> str:
    """The geometric mean of the speed-ups on each workload, and the lowest."""
    rows = [[title, *(cell for name in OURS for cell in (name, "at worst"))]]
    for workload, heats in results.items():
        rows.append([workload])
        for ratios in (_speedups(heats, name) for name in OURS):
            rows[-1] += (f"{of(ratios):.2f}" if ratios else "-" for of in (statistics.geometric_mean, min))
    return table(rows)


def chart(results: Results, path: Path) -> None:
    """A bar for each mean of the summary, and a dot for each input."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.5 + 0.45 * len(results)), layout="constrained")
    axes = figure.subplots()
    for offset, name in zip((-0.2, 0.2), OURS, strict=True):
        rows = {row + offset: _speedups(heats, name) for row, heats in enumerate(results.values())}
        means = {y: statistics.geometric_mean(ratios) for y, ratios in rows.items() if ratios}
        axes.barh(list(means), [mean - 1 for mean in means.values()], height=0.38, left=1, label=name)
        for y, ratios in rows.items():
            axes.plot(ratios, [y] * len(ratios), "k.", markersize=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("speed-up over the fastest peer (bars: geometric mean; dots: inputs)")
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=150)
