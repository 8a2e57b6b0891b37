"""Run every benchmark, and write its tables into docs/figures: python -m benchmarks [WORD...]

A page marks each place with the command that fills it, `<!-- python -m benchmarks.cuts -->`, and
closes it with `<!-- end -->`. Given words, only the commands that hold one of them are run.
"""

import re
import subprocess
import sys
from pathlib import Path

from .common import timed

ROOT = Path(__file__).parents[1]
PAGES = sorted(ROOT.glob("docs/**/*.md"))
PLACE = re.compile(r"^<!-- python (-m benchmarks\..*?) -->\n.*?^<!-- end -->", re.DOTALL | re.M)


def fill(page, command):
    """Run one command, and put what it prints in its place. Tell whether it succeeded."""
    line = [sys.executable, *command.split()]
    run = subprocess.run(line, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8")
    if run.returncode:
        return False
    tables = f"<!-- python {command} -->\n\n{run.stdout.strip()}\n\n<!-- end -->"
    text = PLACE.sub(lambda old: tables if old[1] == command else old[0], page.read_text("utf-8"))
    page.write_text(text, "utf-8")
    return True


def main(words):
    places = [
        (page, command)
        for page in PAGES
        for command in PLACE.findall(page.read_text("utf-8"))
        if not words or any(word in command for word in words)
    ]
    if not places:
        sys.exit(f"No command in docs/figures holds any of {words}.")
    failed = []
    for place in places:
        seconds, succeeded = timed(lambda place=place: fill(*place))
        print(f"{seconds:5.0f} s  python {place[1]}", flush=True)
        failed += [] if succeeded else [place[1]]
    if failed:
        sys.exit(f"These failed, and their tables are as they were: {failed}")


if __name__ == "__main__":
    main(sys.argv[1:])
