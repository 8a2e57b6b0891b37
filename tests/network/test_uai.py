import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphseg as gs

MODEL = """MARKOV
3
2 3 2
3
1 0
2 1 0
2 1 2

2
0.25 0.75
6
1 2 3 4 0 6
6
0.001 1 1 1 1 0.0045
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uai")

    def read(model, evidence=None):
        (folder / "model.uai").write_bytes(model if isinstance(model, bytes) else model.encode())
        (folder / "model.evid").write_text(evidence or "")
        return gs.read_uai(
            folder / "model.uai", None if evidence is None else folder / "model.evid"
        )

    return read


def check_is_the_model(network):
    assert list(map(len, network.state_names)) == [2, 3, 2]
    assert network.energy([1, 0, 0]) == pytest.approx(-np.log(0.75 * 2 * 0.001))
    assert network.energy([1, 2, 1]) == pytest.approx(-np.log(0.75 * 6 * 0.0045))
    assert network.energy([0, 2, 0]) == network.energy([2, 0, 0]) == np.inf


@pytest.mark.parametrize(
    "text",
    [
        MODEL,
        MODEL.replace("0.001", "1e-3").replace("0.0045\n", "+4.5E-03"),
        "\ufeff" + MODEL.replace("\n", "\r\n"),
        MODEL.replace("\n", "\r").replace("MARKOV", "MARKOV # old line ends").encode("utf-16"),
        MODEL.replace("MARKOV", "c a comment\nMARKOV # another"),
    ],
)
def test_reads_files_as_they_are_saved(text, read):
    check_is_the_model(read(text))


@given(st.lists(st.text(" \t\r\n", min_size=1, max_size=3), min_size=31, max_size=31))
def test_any_spacing(read, gaps):
    check_is_the_model(read("".join(map(str.__add__, gaps, MODEL.split()))))


def test_numbers_beyond_a_float(read):
    network = read(f"MARKOV 1 4 1 1 0 4 2e-500 1E+400 0.{'0' * 399}1 0e-999")
    costs = [500 * np.log(10) - np.log(2), -400 * np.log(10), 400 * np.log(10), np.inf]
    assert network.flatten().costs[0] == pytest.approx(costs)


def test_constant_and_repeated_factors(read):
    network = read("MARKOV 2 2 2 3 0 2 0 1 2 1 0  1 5  4 1 2 3 4  4 1 2 3 4")
    assert network.energy([0, 1]) == pytest.approx(-np.log(5 * 2 * 3))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "P6", "line 1: .*MARKOV"),
        ("MARKOV\n3", "MARKOV\n999999999999", "line 2: the number of variables is 999,999,999,999"),
        ("2 3 2", "2 4000000000 2", "line 3: the number of states of variable 1"),
        ("2 3 2", "2 0 2", "line 3: the number of states of variable 1"),
        ("2 1 2\n", "2 1 3\n", "line 7: a variable of factor 2"),
        ("2 1 2\n", "2 1 1\n", "line 7: factor 2 names variable 1 twice"),
        ("2 1 2\n", "3 0 1 1\n", "line 7: factor 2 names variable 1 twice"),
        ("MARKOV", "BAYES", "line 11: .*sum to 1, but one of factor 1 sums to 3.*MARKOV"),
        ("6\n1 2", "5\n1 2", "line 11: the number of entries of factor 1 must be 6"),
        *[("4 0 6", f"4\n{bad} 6", "line 13: .*factor 1") for bad in ("-1", "nan", "inf", "0,5")],
        (" 0.0045", "", "line 14: the file ends early, at the table of factor 2"),
        ("0.0045", "0.0045\n7", "line 15: '7' follows the last table"),
        ("0.25 0.75", "0 0", "model.uai: .*every label at node 0"),
    ],
)
def test_a_fault_is_named_with_its_place(old, new, message, read):
    with pytest.raises(gs.InputError, match=message):
        read(MODEL.replace(old, new))


def test_every_truncation_is_refused(read):
    for count in range(len(MODEL.split())):
        with pytest.raises(gs.InputError, match="line 1"):
            read(" ".join(MODEL.split()[:count]))


WORDS = st.one_of(
    st.integers(-2, 5).map(str),
    st.integers().map(str),
    st.floats().map(str),
    st.text(max_size=4),
    st.sampled_from(["1e" + "9" * 400, "1e-" + "9" * 308, "9" * 5000, "-1e-999", "²", ""]),
)


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, len(MODEL.split()) - 1), WORDS, min_size=1, max_size=2))
def test_fuzzed_words_give_a_network_or_a_clear_error(read, changes):
    text = " ".join(changes.get(place, word) for place, word in enumerate(MODEL.split()))
    with contextlib.suppress(gs.InputError):
        network = read(text)
        assert network.energy(np.zeros(network.graph.shape, int)) > -np.inf


@given(st.binary(max_size=60))
def test_fuzzed_bytes_give_a_clear_error(read, junk):
    with pytest.raises(gs.InputError, match="line"):
        read(b"MARKOV 99 " + junk)


@pytest.mark.parametrize("evidence", ["2 1 2 2 0", "1\n2 2 0 1 2\n"])
def test_evidence_in_both_layouts(evidence, read):
    network = read(MODEL, evidence)
    assert gs.infer(network, "exact").labels.tolist() == [1, 2, 0]
    assert network.energy([1, 2, 0]) == pytest.approx(-np.log(0.75 * 6))


@pytest.mark.parametrize("evidence", ["0", "1\n0"])
def test_evidence_of_nothing(evidence, read):
    check_is_the_model(read(MODEL, evidence))


@pytest.mark.parametrize("evidence", ["1 0 2", "1 3 0", "2 0 1", "1 0 1 1 1", "2 0 0 0 1", "x"])
def test_bad_evidence(evidence, read):
    with pytest.raises(gs.InputError, match=r"model\.evid, line 1"):
        read(MODEL, evidence)


def test_writes_plain_decimals_and_evidence(read, tmp_path):
    network = read(MODEL.replace("0.001", "1e-30"), "1 1 2")
    gs.write_uai(network, tmp_path / "out.uai", evidence=tmp_path / "out.evid")
    assert "e" not in (tmp_path / "out.uai").read_text()
    assert (tmp_path / "out.evid").read_text() == "1 1 2\n"


def test_missing_files_and_folders(read, tmp_path):
    with pytest.raises(gs.InputError, match="Cannot read"):
        gs.read_uai(tmp_path / "none.uai")
    with pytest.raises(gs.InputError, match="Cannot write"):
        gs.write_uai(read(MODEL), tmp_path / "none" / "out.uai")


def test_entries_are_plain_decimals_which_pgmpy_needs(tmp_path):
    costs = np.linspace(-45, 45, 362).reshape(-1, 2)
    gs.write_uai(gs.MarkovNetwork.from_arrays(costs), tmp_path / "plain.uai")
    assert "e" not in (tmp_path / "plain.uai").read_text()
    assert gs.read_uai(tmp_path / "plain.uai").flatten().costs == pytest.approx(costs)


def test_factors_of_any_order_keep_their_own_shapes(read):
    entries = " ".join(map(str, range(1, 13)))
    network = read(f"MARKOV 4 2 3 2 9 2 3 2 0 1 1 3 12 {entries} 9 {'1 ' * 9}")
    assert network.energy([1, 2, 0, 8]) == pytest.approx(-np.log(6))
    assert network.terms["factors 2×2×3"].costs.shape == (2, 2, 3)


def test_small_pairs_are_not_padded_to_one_large_variable(read):
    scopes = " ".join(f"2 {i} {i + 1}" for i in range(1, 30))
    network = read(f"MARKOV 31 4000 {'2 ' * 30} 29 {scopes} {'4 1 2 3 4 ' * 29}")
    assert network.graph.n_edges == 0
    assert network.energy([3999] + [1] * 30) == pytest.approx(-29 * np.log(4))


@pytest.mark.parametrize(("order", "size"), [(40, 2), (12, 4000), (3000, 4096)])
def test_a_factor_too_large_to_hold_is_refused_before_its_table(order, size, read):
    scope = " ".join(map(str, range(order)))
    with pytest.raises(gs.TooLargeError, match="factor 0"):
        read(f"MARKOV {order} {f'{size} ' * order} 1 {order} {scope} 4 1 1 1 1")


def test_a_bayesian_table_has_its_child_fastest(read):
    model = "BAYES 2 2 3 2 1 0 2 0 1 2 0.2 0.8 6 {}"
    rounded = read(model.format("0.1 0.2 0.7 0.33 0.33 0.33"))
    assert np.exp(-rounded.energy([0, 2])) == pytest.approx(0.14)
    with pytest.raises(gs.InputError, match=r"sum to 1.*pgmpy"):
        read(model.format("0.1 0.6 0.2 0.3 0.7 0.1"))


@pytest.mark.parametrize(
    ("evidence", "cause"),
    [
        (" \n", "is empty"),
        ("2\n1 0 1\n0\n", "2 cases"),
        ("2 1 0 1 0", "2 cases"),
        ("2\n0\n1 1 0\n", "2 cases"),
        ("3\n1 0 1\n1 0 0\n2 1 1 2 0", "3 cases"),
    ],
)
def test_evidence_that_is_not_one_case_is_named(evidence, cause, read):
    with pytest.raises(gs.InputError, match=cause):
        read(MODEL, evidence)


def test_one_case_may_have_a_pair_on_each_line(read):
    assert gs.infer(read(MODEL, "2\n0 1\n1 0\n"), "exact").labels[:2].tolist() == [1, 0]


def test_no_file_is_replaced_unasked(read, tmp_path):
    model, evidence = tmp_path / "out.uai", tmp_path / "out.evid"
    evidence.write_text("mine")
    for path, beside in (model, evidence), (evidence, None), (model, model):
        with pytest.raises(gs.InputError, match=r"exists|both"):
            gs.write_uai(read(MODEL), path, beside)
    assert not model.exists() and evidence.read_text() == "mine"
    gs.write_uai(read(MODEL), model, evidence, overwrite=True)
    assert evidence.read_text() == "0\n"
