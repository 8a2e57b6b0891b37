import csv

import numpy as np
import pytest

import graphseg as gs
from graphseg.inference import queries

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module")
def model():
    from pgmpy.models import DiscreteBayesianNetwork

    sizes = dict(zip("abcdefghi", [2, 3, 2, 4, 2, 3, 2, 2, 3], strict=True))
    model = DiscreteBayesianNetwork(list(zip("aabccdebfegh", "bcddeffgghii", strict=True)))
    model.get_random_cpds(sizes, inplace=True, seed=3)
    return model


@pytest.fixture(params=["one tree", "_SMALL_TREE", "_LARGE_TREE", "pgmpy"])
def ask(request, model, monkeypatch):
    if request.param.endswith("_TREE"):
        monkeypatch.setattr(queries, request.param, 1)
    return gs.PgmpyInference(model, "pgmpy" if request.param == "pgmpy" else "auto")


@pytest.fixture(scope="module")
def theirs(model):
    from pgmpy.inference import VariableElimination

    return VariableElimination(model)


@pytest.mark.parametrize(
    ("variables", "evidence"),
    [("a", None), ("db", {"c": 1}), ("i", {"a": 0, "h": 1}), ("dbag", {"i": 2})],
)
def test_queries_equal_pgmpys(variables, evidence, ask, theirs):
    variables = list(variables)
    ours, expected = ask.query(variables, evidence), theirs.query(variables, evidence)
    assert type(ours) is type(expected) and ours.variables == variables
    assert ours.state_names == expected.state_names
    assert ours.values == pytest.approx(expected.values)
    assert ask.query(variables, evidence, joint=False) == theirs.query(
        variables, evidence, joint=False
    )
    best = theirs.map_query(variables, evidence, show_progress=False)
    assert ask.map_query(variables, evidence) == best


def test_the_best_state_of_all(ask, theirs):
    best = theirs.map_query(list("abdefghi"), {"c": 0}, show_progress=False)
    assert ask.map_query(evidence={"c": 0}) == best


def test_virtual_evidence(ask, model):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination

    soft = [TabularCPD("b", 3, [[0.1], [0.7], [0.2]])]
    expected = VariableElimination(model).query(["a", "i"], virtual_evidence=soft)
    assert ask.query(["a", "i"], virtual_evidence=soft) == expected


def test_an_answer_can_be_changed_without_changing_the_next(ask):
    ask.query(["a"]).values[:] = 0
    assert ask.query(["a"]).values.sum() == pytest.approx(1)


@pytest.mark.parametrize("engine", ["bp", gs.inference.Gibbs(sweeps=20_000)], ids=["bp", "gibbs"])
def test_approximate_engines_keep_the_dependence_between_variables(engine):
    chain = gs.MarkovNetwork.from_arrays(np.zeros((3, 2)), strength=1.5).to_pgmpy()
    exact = gs.PgmpyInference(chain).query(["x0", "x2"]).values
    assert exact.sum() == pytest.approx(1)
    found = gs.PgmpyInference(chain, engine).query(["x0", "x2"]).values
    assert found == pytest.approx(exact, abs=0.03)


def test_an_engine_without_marginals_gives_only_the_best_state_of_all(sprinkler):
    ask = gs.PgmpyInference(sprinkler, "trws")
    assert ask.map_query(evidence={"grass": "wet"}) == {"sky": "sun", "hose": "on"}
    with pytest.raises(gs.UnsupportedNetworkError, match="marginals"):
        ask.map_query(["sky"])


@pytest.mark.parametrize(
    ("variables", "evidence", "cause"),
    [
        ("sky", None, "must be a list"),
        ([], None, "at least one"),
        (["skye"], None, "Did you mean 'sky'"),
        (["sky"], {"sky": "sun"}, "both"),
        (["sky"], {"grass": 0}, "state of 'grass'"),
        (["sky"], ["grass"], "dict"),
        (["grass"], {"sky": "rain", "hose": "on"}, "probability 0"),
    ],
)
def test_a_bad_query_is_refused_with_the_cause(variables, evidence, cause, sprinkler):
    with pytest.raises(gs.InputError, match=cause):
        gs.PgmpyInference(sprinkler).query(variables, evidence)


@pytest.mark.parametrize("name", ["asia", "child", "alarm"])
def test_classic_networks(name, real_data):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    folder = real_data / "bayesian_networks"
    with (folder / "evidence.csv").open() as table:
        evidence = {v: state for network, v, state in csv.reader(table) if network == name}
    model = BIFReader(folder / f"{name}.bif").get_model()
    ask, theirs = gs.PgmpyInference(model), VariableElimination(model)
    for variable in model.nodes - evidence.keys():
        expected = theirs.query([variable], evidence).values
        assert ask.query([variable], evidence).values == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("variables", ["a", "dbag"])
@pytest.mark.parametrize("method", ["query", "map_query"])
def test_impossible_evidence_has_no_answer(method, variables, ask):
    from pgmpy.factors.discrete import DiscreteFactor

    only_first = DiscreteFactor(["c"], [2], [1, 0])
    with pytest.raises(gs.InputError, match=r"probability 0|forbid"):
        getattr(ask, method)(list(variables), {"c": 1}, [only_first])
