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
from pathlib import Path
from typing import Any

import click

from ...core.errors import InputError
from ...core.limits import free_memory
from ...core.parallel import available, limit_threads
from ...core.progress import show_progress
from ..common import print_json
from .plan import estimate_settings, plan
from .provenance import Origins, write_record
from .request import Request, Task
from .tables import SharedTable, summary_row
from .work import Job, Outcome, attempt, segment_one

# A generous guess at a model's needs, which decides how many images are worked on at once.
_BYTES_A_VALUE = 500
# From this size, one image keeps all cores busy.
_LARGE_IMAGE = 2**23
_MOST_SHARES = 8

_job: Job  # A worker process's.


def run(request: Request) -> int:
    """Do all that was asked for, and give the exit status."""
    model, origins = request.load_model(), Origins(request)
    tasks = plan(request, origins)
    tables = [SharedTable(request, origins, kind) for kind in request.tables]
    for table in tables:
        table.check(tasks)
    due = [
        task
        for task in tasks
        if task.outputs
        or task.error
        or not (request.skip_existing and all(t.has(task) for t in tables))
    ]
    facts = {id(task): {"image": task.name, "status": "skipped"} for task in tasks}
    try:
        with limit_threads(request.threads):
            job = Job(request, estimate_settings(request, model, tasks, due), origins)
            for task, outcome in zip(due, _outcomes(job, due), strict=True):
                facts[id(task)], task.digest = outcome.facts, outcome.digest
                if "error" in outcome.facts:
                    task.error = InputError(outcome.facts["error"])
                for table in tables:
                    table.add(
                        task, outcome.rows if table.kind == "table" else summary_row(outcome.facts)
                    )
                print_outcome(request, outcome.facts)
    finally:
        for table in tables:  # After Ctrl-C too, so that a rerun can skip what is done.
            table.write()
    if request.record and (
        request.overwrite or not (request.skip_existing and Path(request.record).exists())
    ):
        write_record(request, model, list(facts.values()))
    print_totals(request, list(facts.values()))
    return int(any(entry["status"] == "failed" for entry in facts.values()))


def _outcomes(job: Job, tasks: list[Task]) -> Iterator[Outcome]:
    if len(job.request.images) == 1 and not job.request.summary:
        yield from (segment_one(job, task) for task in tasks)
        return
    workers = _count_workers(job.request, tasks)
    for done, task in enumerate(tasks, 1):
        yield (outcome := attempt(job, task))
        # Workers forked after one image inherit all that it imported and compiled.
        if outcome.facts["status"] == "done" and min(workers, len(tasks) - done) > 1:
            yield from _in_processes(job, tasks[done:], workers)
            return


def _count_workers(request: Request, tasks: list[Task]) -> int:
    sizes = [math.prod(t.file.shape) * t.file.stored.length("CS") for t in tasks if t.file]
    largest = max(sizes, default=1)
    if request.tiled or largest > _LARGE_IMAGE:
        return 1
    return min(available(), int(free_memory() // (largest * _BYTES_A_VALUE)))


def _in_processes(job: Job, tasks: list[Task], workers: int) -> Iterator[Outcome]:
    """Give the outcomes in order. Small images spend their time in Python, so threads won't do."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(workers, len(tasks)), context, _start_worker, (job,))
    try:
        for task, future in [(task, pool.submit(_attempt_in_worker, task)) for task in tasks]:
            try:
                yield future.result()
            except BrokenProcessPool:
                yield Outcome.failed(task, "A worker process died. Run again with --skip-existing.")
    except BaseException:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(job: Job) -> None:
    from threadpoolctl import threadpool_limits

    global _job
    _job = job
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
        return attempt(_job, task)


def print_outcome(request: Request, facts: dict[str, Any]) -> None:
    """Print a short summary of a lone image, or one line for an image in a batch."""
    if facts["status"] == "failed":
        named = facts["image"] in facts["error"]
        click.echo(f"Error: {'' if named else facts['image'] + ': '}{facts['error']}", err=True)
    elif not request.as_json:
        frames = f" over {facts['frames']:,} frames" if facts.get("frames", 1) > 1 else ""
        click.echo(f"{facts['image']}: {_found(facts)}{frames} in {facts['seconds']:.2f} s")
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
    written = [path for path in [*paths, *request.tables.values(), request.record] if path]
    if totals["done"]:
        click.echo(
            f"Wrote {', '.join(dict.fromkeys(written))}"
            if written
            else "Nothing was written; add -o OUT."
        )


def _found(facts: dict[str, Any]) -> str:
    if facts["objects"] is not None:
        return f"{facts['objects']:,} object{'s' * (facts['objects'] != 1)}"
    counts = facts["classes"]
    total = sum(counts.values()) or 1
    shares = ", ".join(f"{value}: {n / total:.1%}" for value, n in counts.items())
    text = f"{len(counts)} class{'es' * (len(counts) != 1)}"
    return f"{text} ({shares})" if len(counts) <= _MOST_SHARES else text
