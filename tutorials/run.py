"""Run the notebooks, and fail on an error or a warning. With --write, store their outputs.

A lesson's solutions run after it, in its kernel, as a student's would.
"""

import argparse
import io
import sys
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import PIL.Image
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

FOLDER = Path(__file__).parent
CELL_SECONDS = 600  # A first run also compiles the kernels.
KERNEL_ARGUMENTS = [
    "--InlineBackend.rc=figure.dpi=80",
    "--log-level=ERROR",
    # The notice that kernels are being compiled is no warning, and is not to be stored.
    "--IPKernelApp.exec_lines=__import__('logging').getLogger('graphseg.jit').setLevel('ERROR')",
]
WIDGET = "application/vnd.jupyter.widget-view+json"


def with_solutions(path):
    """Give a lesson and its solutions, from the path of either; any other notebook alone."""
    pair = [FOLDER / path.name, FOLDER / "solutions" / path.name]
    return pair if path.resolve() in map(Path.resolve, pair) and pair[1].exists() else [path]


def execute(cells):
    """Run cells in a new kernel, and fill in their outputs."""
    notebook = nbformat.v4.new_notebook()
    notebook.cells.extend(cells)
    with TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook,
            timeout=CELL_SECONDS,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
            extra_arguments=KERNEL_ARGUMENTS,
        )
        client.execute(cwd=folder)


def shrink(data):
    """Store a figure in 128 colours, or as a JPEG where that is far smaller."""
    data.pop(WIDGET, None)  # It would point to a kernel that is gone.
    for kind in data.keys() & {"image/png", "image/jpeg"}:
        picture = PIL.Image.open(io.BytesIO(b64decode(data.pop(kind)))).convert("RGB")
        png, jpeg = io.BytesIO(), io.BytesIO()
        picture.quantize(128, PIL.Image.Quantize.FASTOCTREE).save(png, "png", optimize=True)
        picture.save(jpeg, "jpeg", quality=75, optimize=True)
        kind, file = ("image/jpeg", jpeg) if 1.3 * jpeg.tell() < png.tell() else ("image/png", png)
        data[kind] = b64encode(file.getvalue()).decode()


def run(path, write):
    """Run a notebook with its solutions, and tell whether all went well."""
    start = time.perf_counter()
    notebooks = {each: nbformat.read(each, as_version=4) for each in with_solutions(path)}
    cells = [cell for notebook in notebooks.values() for cell in notebook.cells]
    try:
        execute(cells)
    except CellExecutionError as error:
        print(f"{path.name} fails:\n{error}", flush=True)
        return False
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    if warnings := [output.text for output in outputs if output.get("name") == "stderr"]:
        print(f"{path.name} warns:", *warnings, sep="\n", flush=True)
        return False
    if write:
        for output in outputs:
            shrink(output.get("data", {}))
        for each, notebook in notebooks.items():
            nbformat.write(notebook, each)
    print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)
    return True


def main():
    every = [*sorted(FOLDER.glob("*.ipynb")), *sorted(FOLDER.glob("papers/*.ipynb"))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=every)
    parser.add_argument("--write", action="store_true", help="store the outputs")
    parser.add_argument("--jobs", type=int, default=2, help="how many run at once")
    options = parser.parse_args()
    paths = dict.fromkeys(with_solutions(path)[0] for path in options.notebooks)
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(partial(run, write=options.write), paths))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
