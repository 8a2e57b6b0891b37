"""What can be checked without running the notebooks; ``tutorials/run.py`` runs them."""

import json
import re
from pathlib import Path

import pytest

from graphseg.inference.registry import ENGINES

FOLDER = Path(__file__).parents[1] / "tutorials"
LESSONS = sorted(FOLDER.glob("*.ipynb"))


def prose(path):
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    cells = json.loads(path.read_bytes())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def test_every_link_leads_to_a_file_and_the_syllabus_lists_every_notebook():
    linked = {
        path: {
            (path.parent / link).resolve() for link in re.findall(r"\]\(([^)#:]+)[#)]", prose(path))
        }
        for path in (FOLDER / "README.md", *LESSONS, *FOLDER.glob("*/*.ipynb"))
        if path.parent.name != ".ipynb_checkpoints"
    }
    assert not [link for links in linked.values() for link in links if not link.exists()]
    listed = {path.resolve() for path in (*LESSONS, *FOLDER.glob("papers/*.ipynb"))}
    assert listed <= linked[FOLDER / "README.md"]


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_every_exercise_is_solved_as_it_is_set(lesson):
    exercises = re.findall(r"^\*\*\d\. .*?\*\* (.*)", prose(lesson), re.M)
    solved = re.findall(r"^## \d\. .*\n\n> (.*)", prose(FOLDER / "solutions" / lesson.name), re.M)
    assert exercises and exercises == solved


def test_the_last_lessons_table_has_every_engine():
    table = "\n".join(re.findall(r"^\|.*", prose(LESSONS[-1]), re.M))
    assert not [name for name in ENGINES if f"`{name}`" not in table]
