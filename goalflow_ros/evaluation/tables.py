"""Formats the summary of an evaluation as tables of text cells."""

from typing import Any, Final

from goalflow_ros.visualization.evaluation_report import Table

GROUP_METRICS: Final = ("successes", "at_fault_collisions", "progress", "score")  # in the order of a summary


def create_tables(summary: dict[str, Any]) -> list[Table]:
    """Return the totals, the metrics of each group, and the paired comparison if `summary` has one."""
    tables = [Table("", ("", "Result", "95% interval"), _format_summary_rows(summary))]
    if groups := summary["groups"]:
        rows = [(name, str(group["episodes"]), *_format_group_cells(group)) for name, group in groups.items()]
        tables.append(Table("By group, with 95% intervals", ("", "episodes", *GROUP_METRICS), rows))
    if comparison := summary.get("comparison"):
        header = ("", "Result", "Baseline", "Difference", "95% interval", "p")
        caption = f"Paired with {comparison['baseline']}"
        unpaired = f"; {count} unpaired episodes omitted" if (count := comparison["unpaired_episodes"]) else ""
        tables.append(
            Table(f"{caption}: {_format_sample_size(comparison)}{unpaired}", header, _format_paired_rows(comparison))
        )
        if groups := comparison["groups"]:
            rows = [
                (f"{name}: {metric}", *cells)
                for name, group in groups.items()
                for metric, *cells in _format_paired_rows(group)
                if metric in GROUP_METRICS
            ]
            tables.append(Table(f"{caption}, by group", header, rows))
    return tables


def format_table(table: Table) -> str:
    """Return `table` as aligned plain text."""
    rows = [table.header, *table.rows]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["   ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows]
    return "\n".join([f"\n{table.caption}", *lines] if table.caption else lines)


def _format_summary_rows(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    return [
        (name, _format_value(summary[name]), _format_interval(interval, summary[name]))
        for name, interval in summary["intervals"].items()
    ]


def _format_group_cells(group: dict[str, Any]) -> list[str]:
    return [f"{value} ({interval})" for name, value, interval in _format_summary_rows(group) if name in GROUP_METRICS]


def _format_paired_rows(comparison: dict[str, Any]) -> list[tuple[str, ...]]:
    return [
        (
            name,
            _format_value(metric["value"]),
            _format_value(metric["baseline"]),
            _format_value(metric["difference"], sign="+"),
            _format_interval(metric["interval"], metric["value"], sign="+"),
            f"{metric['p_value']:.3f}",
        )
        for name, metric in comparison["metrics"].items()
    ]


def _format_sample_size(summary: dict[str, Any]) -> str:
    return f"{summary['episodes']} episodes in {summary['scenes']} scenes"


def _format_value(value: float, sign: str = "") -> str:
    """A mean is a float, and a count an integer."""
    return f"{value:{sign}.{3 if isinstance(value, float) else 0}f}"


def _format_interval(interval: list[float], value: float, sign: str = "") -> str:
    return " to ".join(f"{bound:{sign}.{3 if isinstance(value, float) else 1}f}" for bound in interval)
