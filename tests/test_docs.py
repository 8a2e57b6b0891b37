"""The manual's examples run, each page from top to bottom."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import graphseg as gs

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {
    page.name: examples
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (examples := EXAMPLE.findall(page.read_text("utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    if page == "torch.md":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(PAGES[page], 1):
        exec(compile(example, f"{page}, example {number}", "exec"), namespace)
    pyplot.close("all")


def test_the_architecture_names_only_files_that_exist():
    root, folder = Path(__file__).parents[1], ""
    names = re.findall(r"`([\w/]+\.py)`", (root / "docs/architecture.md").read_text("utf-8"))
    assert len(names) > 40
    for name in names:  # A bare name lies in the folder last named.
        folder = name.rpartition("/")[0] or folder
        assert (root / "graphseg" / folder / name.rpartition("/")[2]).is_file(), name


def test_every_potential_has_a_row_with_its_formula():
    rows = re.findall(
        r"^\| (.+?) \| (.+?) \|", (ROOT / "docs/potentials.md").read_text("utf-8"), re.M
    )
    listed = {name for names, cost in rows if "`" in cost for name in re.findall(r"`(\w+)", names)}
    assert set(gs.potentials.__all__) - listed == {
        "BasePotential",
        "Hints",
        "Intensities",
        "Report",
    }


def test_the_citation_is_of_this_version():
    assert f"\nversion: {gs.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
