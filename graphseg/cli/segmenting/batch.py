"""Run every task, on all cores, so that one bad file stops none of the others."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from ...core.parallel import available, limit_threads
from ...model.model import Model
from .plan import Task, plan
from .record import write_record
from .report import print_outcome, print_totals
from .request import Request
from .table import BatchTable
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
            from .processes import in_processes

            yield from in_processes(request, model, tasks[done:], workers)
            return


def _count_workers(request: Request, tasks: list[Task]) -> int:
    sizes = [math.prod(t.file.shape) * t.file.stored.length("CS") for t in tasks if t.file]
    largest = max(sizes, default=1)
    if request.tiled or largest > _LARGE_IMAGE:
        return 1
    return min(available(), psutil.virtual_memory().available // (largest * _BYTES_A_VALUE))
