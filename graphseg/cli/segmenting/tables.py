"""The tables that the images of a run share: ``--table`` and ``--summary``."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.errors import InputError
from ...imaging.statistics import MAD_TO_DEVIATION
from ...io.writing import as_text, write_table
from .provenance import LIST_NAME, Origins, outdated, seen_from
from .request import Request, Task

if TYPE_CHECKING:
    from pandas import DataFrame

# Iglewicz and Hoaglin's limit for a modified z-score.
_OUTLIER_SCORE = 3.5
_FEWEST_TO_COMPARE = 4
# A plate of near copies has no spread, so the deviation is at least this share of the median.
_LEAST_SPREAD = 0.1


class SharedTable:
    """The rows of every image, each under its image's name. ``--skip-existing`` adds to it."""

    def __init__(self, request: Request, origins: Origins, kind: str) -> None:
        self.request, self.origins, self.kind = request, origins, kind
        self.path = request.tables[kind]
        self.new: dict[str, tuple[Task, DataFrame | None]] = {}
        self.is_added_to = request.skip_existing and Path(self.path).exists()

    def check(self, tasks: list[Task]) -> None:
        """Refuse to mix new rows with some that were made in another way."""
        if not self.is_added_to:
            return
        with self._turn():
            rows, lines = _read_rows(self.path), self.origins.of(self.path, afresh=True)
        ours = {seen_from(Path(self.path).parent, task.name) for task in tasks}
        names = {task.name for task in tasks}
        faults = [
            self.origins.fault(self.path, self.kind, task)
            for task in tasks
            if task.file and self.origins.line_of(self.path, task)
        ]
        for image, line in lines.items():
            if image not in ours and line["name"] in names:
                raise InputError(
                    f"{self.path} has rows for another file named {line['name']}. Run from the "
                    "same folder as before, or choose another table."
                )
            if line["settings"] != self.origins.settings[self.kind]:
                faults.append(f"The model or the settings have changed since {self.path} was made")
        if self.kind == "table" and set(rows) - {as_text(line["name"]) for line in lines.values()}:
            faults.append(f"Nothing records how {self.path} was made, so its rows may differ")
        if any(faults) and not self.request.overwrite:
            raise outdated(next(filter(None, faults)))

    def has(self, task: Task) -> bool:
        """Tell whether the table needs nothing more from this task."""
        return self.is_added_to and not self.origins.fault(self.path, self.kind, task)

    def add(self, task: Task, rows: "DataFrame | None") -> None:
        """Take a task's rows, in place of any earlier ones; ``None`` if it failed."""
        named = None if rows is None else rows.assign(image=task.name)[["image", *rows.columns]]
        self.new[as_text(task.name)] = task, named

    def write(self) -> None:
        """Write all rows so far, in the order of the images."""
        import pandas

        made = {name: rows for name, (_, rows) in self.new.items() if rows is not None}
        if not (made or (self.new and self.is_added_to)):
            return
        request = self.request
        with self._turn():
            adds = request.skip_existing and Path(self.path).exists()
            rows = (self._kept_rows() if adds else {}) | made
            order = {as_text(name): i for i, name in enumerate(request.images)}
            parts = [rows[name] for name in sorted(rows, key=lambda name: order.get(name, -1))]
            table = (
                pandas.concat(parts, ignore_index=True)
                if parts
                else pandas.DataFrame({"image": []})
            )
            table = _with_outliers(table) if self.kind == "summary" else table
            write_table(self.path, table, overwrite=adds or request.overwrite)
            done = [task for task, _ in self.new.values() if not task.error]
            self.origins.note(self.path, self.kind, done, adds)

    def _turn(self) -> AbstractContextManager[Any]:
        """Wait for any other job that is adding to a table in this folder."""
        if not self.request.skip_existing:
            return nullcontext()
        from filelock import FileLock

        return FileLock(Path(self.path).with_name(f"{LIST_NAME}.lock"))

    def _kept_rows(self) -> dict[str, "DataFrame"]:
        """Read the rows that are up to date, and that this run has not made again."""
        redone = {seen_from(Path(self.path).parent, task.name) for task, _ in self.new.values()}
        current = {
            as_text(line["name"])
            for image, line in self.origins.of(self.path, afresh=True).items()
            if image not in redone and line["settings"] == self.origins.settings[self.kind]
        }
        return {
            name: rows
            for name, rows in _read_rows(self.path).items()
            if name in current
            or (self.kind == "summary" and (rows.get("status") == "failed").all())
        }


def summary_row(facts: dict[str, Any]) -> "DataFrame":
    """Give an image's row of the summary, from what ``--json`` prints of it."""
    import pandas

    if facts["status"] == "failed":
        return pandas.DataFrame([{"status": "failed", "count": None, "note": facts["error"]}])
    sizes, objects = facts["classes"], facts["objects"]
    count = sum(n > 0 for n in sizes.values()) if objects is None else objects
    shares = {f"share_{value}": n / max(1, sum(sizes.values())) for value, n in sizes.items()}
    row = {"status": "done" if count else "empty", "count": count, **shares}
    row |= {key: facts[key] for key in ("frames", "median_pixels", "intensity") if key in facts}
    return pandas.DataFrame(
        [row | facts.get("settings", {}) | {"seconds": facts["seconds"], "note": ""}]
    )


def _with_outliers(summary: "DataFrame") -> "DataFrame":
    """Flag the images that lie far from the others' median, in units of the MAD."""
    summary = summary.assign(count=summary["count"].astype("Int64"))
    measured = summary["status"] != "failed"
    values = (
        summary[measured].filter(regex="^(count|median_pixels|intensity|share_.*)$").astype(float)
    )
    has_objects = "median_pixels" in values
    if has_objects:  # The square root of a Poisson count has a deviation of one half.
        values = values.drop(columns=values.filter(like="share_").columns).assign(
            count=values["count"] ** 0.5
        )
    median = values.median()
    spread = np.maximum(
        MAD_TO_DEVIATION * (values - median).abs().median(), _LEAST_SPREAD * median.abs()
    )
    if has_objects:
        spread["count"] = max(spread["count"], 0.5)
    far = ((values - median).abs() > _OUTLIER_SCORE * spread) & (len(values) >= _FEWEST_TO_COMPARE)
    summary.loc[measured, "note"] = [
        f"unusual {', '.join(far.columns[row])}" if row.any() else "" for row in far.to_numpy(bool)
    ]
    summary["outlier"] = far.any(axis=1).reindex(summary.index, fill_value=False)
    last = [name for name in ("seconds", "outlier", "note") if name in summary]
    return summary[[*summary.columns.difference(last, sort=False), *last]]


def _read_rows(path: str) -> dict[str, "DataFrame"]:
    import pandas

    try:
        options: Any = {
            "keep_default_na": False,
            "na_values": [""],
            "float_precision": "round_trip",
        }
        table = pandas.read_csv(path, dtype={"image": str, "note": object}, **options)
        return {str(name): rows for name, rows in table.groupby("image", sort=False)}
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{path} is not a table that graphseg wrote, so it cannot be added to. Choose another."
        ) from error
