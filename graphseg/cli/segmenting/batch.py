"""Run every task, on all cores, so that one bad file stops none of the others; and report."""

import math
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import psutil
from threadpoolctl import threadpool_limits

from ...core.errors import InputError
from ...core.parallel import available, limit_threads
from ...core.progress import show_progress
from ...io.writing import as_text, write_table
from ...model.model import Model
from ..common import print_json
from .plan import Request, Task, plan
from .provenance import write_record
from .work import Outcome, attempt, segment_one

# A generous guess at a model's needs, which decides how many images are worked on at once.
_BYTES_A_VALUE = 500
# From this size, one image keeps all cores busy.
_LARGE_IMAGE = 2**23


def run(request: Request) -> int:
    """Do all that was asked for, and give the exit status."""
    model, tasks = request.load_model(), plan(request)
    table = BatchTable(request)
    if request.skip_existing:
        tasks = [_without_existing(task) for task in tasks]
    due = [t for t in tasks if t.outputs or t.error or not (request.skip_existing and table.has(t))]
    facts = {id(task): {"image": task.name, "status": "skipped"} for task in tasks}
    try:
        with limit_threads(request.threads):
            for task, outcome in zip(due, _outcomes(request, model, due), strict=True):
                facts[id(task)] = outcome.facts
                table.add(task, outcome.rows)
                print_outcome(request, outcome.facts)
    finally:
        table.write()  # After Ctrl-C too, so that a rerun can skip what is done.
    if request.record and not (request.skip_existing and Path(request.record).exists()):
        write_record(request, model, list(facts.values()))
    print_totals(request, list(facts.values()))
    return int(any(entry["status"] == "failed" for entry in facts.values()))


def _without_existing(task: Task) -> Task:
    return replace(task, outputs={k: p for k, p in task.outputs.items() if not Path(p).exists()})


def _outcomes(request: Request, model: Model, tasks: list[Task]) -> Iterator[Outcome]:
    if len(request.images) == 1:
        yield from (segment_one(request, model, task) for task in tasks)
        return
    workers = _count_workers(request, tasks)
    for done, task in enumerate(tasks, 1):
        yield (outcome := attempt(request, model, task))
        # Workers forked after one image inherit all that it imported and compiled.
        if outcome.facts["status"] == "done" and min(workers, len(tasks) - done) > 1:
            yield from in_processes(request, model, tasks[done:], workers)
            return


def _count_workers(request: Request, tasks: list[Task]) -> int:
    sizes = [math.prod(t.file.shape) * t.file.stored.length("CS") for t in tasks if t.file]
    largest = max(sizes, default=1)
    if request.tiled or largest > _LARGE_IMAGE:
        return 1
    return min(available(), psutil.virtual_memory().available // (largest * _BYTES_A_VALUE))


_shared: tuple[Request, Model]


def in_processes(
    request: Request, model: Model, tasks: list[Task], workers: int
) -> Iterator[Outcome]:
    """Give the tasks' outcomes, in their order."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(workers, len(tasks)), context, _start_worker, (request, model))
    try:
        for task, job in [(task, pool.submit(_attempt_in_worker, task)) for task in tasks]:
            try:
                yield job.result()
            except BrokenProcessPool:
                yield Outcome.failed(task, "A worker process died. Run again with --skip-existing.")
    except BaseException:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(request: Request, model: Model) -> None:
    global _shared
    _shared = request, model
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _attempt_in_worker(task: Task) -> Outcome:
    with limit_threads(1), show_progress(False):
        return attempt(*_shared, task)


class BatchTable:
    """The rows of every image, each under its image's name."""

    def __init__(self, request: Request) -> None:
        self.path = request.table
        self.order = {as_text(name): i for i, name in enumerate(request.images)}
        self.rows: dict[str, Any] = {}
        self.changed = False
        if self.path and request.skip_existing and Path(self.path).exists():
            self.rows = _read_rows(self.path)

    def has(self, task: Task) -> bool:
        """Tell whether the table needs nothing more from this task."""
        return not self.path or as_text(task.name) in self.rows

    def add(self, task: Task, rows: Any) -> None:
        """Take a task's rows, if it gave any."""
        if rows is not None:
            self.rows[as_text(task.name)] = rows.assign(image=task.name)[["image", *rows.columns]]
            self.changed = True

    def write(self) -> None:
        """Write all rows so far, in the order of the images."""
        if self.path and self.changed:
            import pandas

            names = sorted(self.rows, key=lambda name: self.order.get(name, -1))
            write_table(self.path, pandas.concat([self.rows[name] for name in names]))


def _read_rows(path: str) -> dict[str, Any]:
    import pandas

    try:
        table = pandas.read_csv(path, dtype={"image": str}, float_precision="round_trip")
        return {str(name): rows for name, rows in table.groupby("image", sort=False)}
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{path} is not a table that graphseg wrote, so it cannot be added to. Choose another."
        ) from error


_MOST_SHARES = 8


def print_outcome(request: Request, facts: dict[str, Any]) -> None:
    """Print a short summary of a lone image, or one line for an image in a batch."""
    if facts["status"] == "failed":
        named = facts["image"] in facts["error"]
        click.echo(f"Error: {'' if named else facts['image'] + ': '}{facts['error']}", err=True)
    elif not request.as_json:
        click.echo(f"{facts['image']}: {_found(facts)} in {facts['seconds']:.2f} s")
        if len(request.images) == 1:
            size = "×".join(map(str, facts["shape"]))
            for line in (
                f"{size}, model {facts['model']}, engine {facts['engine']}",
                *facts["notes"],
            ):
                click.echo(f"  {line}")


def print_totals(request: Request, results: list[dict[str, Any]]) -> None:
    """Print what was written; or under ``--json``, one object for an image and a list for more."""
    if request.as_json:
        print_json(results[0] if len(results) == 1 else results)
        return
    totals = Counter(facts["status"] for facts in results)
    if len(results) > 1 or totals["skipped"]:
        click.echo(", ".join(f"{n} {status}" for status, n in sorted(totals.items())) + ".")
    paths = list(request.image_outputs.values())
    if len(results) == 1:
        paths = list(results[0].get("outputs", {}).values())
    written = [path for path in [*paths, request.table, request.record] if path]
    if totals["done"]:
        click.echo(f"Wrote {', '.join(written)}" if written else "Nothing was written; add -o OUT.")


def _found(facts: dict[str, Any]) -> str:
    if facts["objects"] is not None:
        return f"{facts['objects']:,} object{'s' * (facts['objects'] != 1)}"
    counts = facts["classes"]
    total = sum(counts.values()) or 1
    shares = ", ".join(f"{value}: {n / total:.1%}" for value, n in counts.items())
    text = f"{len(counts)} class{'es' * (len(counts) != 1)}"
    return f"{text} ({shares})" if len(counts) <= _MOST_SHARES else text
