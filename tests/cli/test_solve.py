import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from graphseg.cli.app import main


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.uai").write_text("MARKOV 2 2 3 1 2 0 1 6 1 2 3 4 0 10")
    (tmp_path / "model.evid").write_text("1 0 0")


def solve(line):
    return CliRunner().invoke(main, ["solve", *line.split()])


def test_json_has_each_variable_at_its_own_size():
    answer = json.loads(solve("model.uai --task mar --engine exact --json").stdout)
    assert answer["marginals"] == [pytest.approx([0.3, 0.7]), pytest.approx([0.25, 0.1, 0.65])]
    assert answer["log_partition"] == pytest.approx(np.log(20))
    assert answer["labels"] == [1, 2]
    assert answer["energy"] == pytest.approx(-np.log(10))
    assert 0 <= answer["energy"] - answer["lower_bound"] < 1e-12


def test_evidence_and_what_an_engine_does_not_give():
    answer = json.loads(solve("model.uai --evidence model.evid --engine icm --json").stdout)
    assert answer["labels"] == [0, 2]
    assert answer["marginals"] is answer["lower_bound"] is answer["log_partition"] is None


def test_several_engines_make_a_table_and_a_plot(tmp_path):
    engines = "--engine icm --engine graphcut --engine exact"
    lines = solve(f"model.uai {engines} --plot race.png").stdout.splitlines()
    assert [line.split()[-1] for line in lines[1:4]] == ["converged", "optimal", "unsupported"]
    assert lines[-1].endswith(": 1 2")
    assert (tmp_path / "race.png").read_bytes().startswith(b"\x89PNG")
    answer = json.loads(solve(f"model.uai {engines} --json").stdout)
    assert [run["engine"] for run in answer["results"]] == ["icm", "exact"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("none.uai", "Cannot read none.uai"),
        ("model.evid", "line 1"),
        ("model.uai --engine exakt", "Did you mean 'exact'"),
        ("model.uai --engine icm --task pr", "does not give ln Z"),
        ("model.uai --time-limit -1", "time limit"),
        ("model.uai --plot model.uai", ".png"),
        ("model.uai --observe a=1", "by numbers"),
        ("model.uai --observe 2=0", "node 2"),
    ],
)
def test_errors_are_one_line(line, message):
    result = solve(line)
    assert result.exit_code != 0
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_slow_libraries_are_not_imported():
    script = (
        "import sys; from graphseg.cli.app import main; "
        "main(['solve', 'model.uai', '--engine', 'exact'], standalone_mode=False); "
        "assert not {'pgmpy', 'pandas', 'matplotlib', 'cvxpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("map", "MAP\n2 1 2\n"),
        ("mar", "MAR\n2 2 0.3 0.7 3 0.25 0.1 0.65\n"),
        ("pr", "PR\n1.30102999566\n"),
    ],
)
def test_the_competitions_result_format(task, text, tmp_path):
    assert solve(f"model.uai --task {task} -o answer").exit_code == 0
    assert (tmp_path / "answer").read_text() == text
    assert "--overwrite" in solve(f"model.uai --task {task} -o answer").stderr


def test_bif_is_asked_and_answered_by_name(sprinkler):
    sprinkler.save("lawn.bif")
    assert "sky=sun" in solve("lawn.bif --observe grass=wet").stdout
    assert "sky: sun=0.430622" in solve("lawn.bif --observe grass=wet --task mar").stdout
    answer = json.loads(solve("lawn.bif --json").stdout)
    assert answer["states"][answer["variables"].index("hose")] == ["on", "off"]
    assert "Did you mean 'wet'" in solve("lawn.bif --observe grass=wett").stderr
