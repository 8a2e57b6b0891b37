"""graphseg solve: inference on a network in UAI format or BIF."""

from typing import TYPE_CHECKING, Any

import click

from ..core.atomic import atomic_path
from ..core.errors import InputError
from .common import check_plot_name, json_option, overwrite_option, print_json, save_plot

if TYPE_CHECKING:
    from ..inference.comparison import Comparison
    from ..inference.result import Result
    from ..network.network import MarkovNetwork

_NO_ANSWER = "The time ran out before there was an answer. Raise --time-limit."


@click.command("solve")
@click.argument("path", metavar="NETWORK")
@click.option("--evidence", metavar="FILE", help="A UAI evidence file to condition on.")
@click.option(
    "--observe", metavar="VARIABLE=STATE", multiple=True, help="Evidence by name; may be repeated."
)
@click.option(
    "--task",
    type=click.Choice(["map", "mar", "pr"], case_sensitive=False),
    default="map",
    help="The best labelling (the default), the marginals, or ln Z.",
)
@click.option(
    "--engine", "engines", metavar="NAME", multiple=True, help="Repeat it to compare several."
)
@click.option("--time-limit", type=float, metavar="S", help="Seconds for each engine.")
@click.option("--sweeps", type=int, metavar="N", help="A sampler's sweeps after burn-in.")
@click.option("--seed", type=int, metavar="N", help="The random seed.")
@click.option("-o", "--output", metavar="FILE", help="Write the answer in the UAI result format.")
@click.option("--plot", metavar="PNG", help="Draw each engine's energy against time.")
@overwrite_option
@json_option
def command(
    path: str,
    evidence: str | None,
    observe: tuple[str, ...],
    engines: tuple[str, ...],
    output: str | None,
    plot: str | None,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run inference on a network: a UAI file of any order, or a .bif file.

    Energies are −ln of the product of the factors, and all logarithms are natural. Of several
    engines, the answer shown is that of least energy or, for mar and pr, the first exact one.
    """
    from ..inference.comparison import compare
    from ..io.writing import check_outputs

    check_plot_name(plot)
    check_outputs([output, plot], [path, evidence], overwrite)
    given = {name: value for name, value in options.items() if value is not None}
    network = _observed(_read(path, evidence), observe)
    comparison = compare(network, engines or ["auto"], **given)
    answer = _answer(comparison, options["task"])
    if output:
        text = _result_file(answer, options["task"])
        with atomic_path(output, overwrite=overwrite) as scratch:
            scratch.write_text(text, encoding="ascii")
    if as_json:
        runs = [_document(result) for result in comparison.values()]
        names = {
            "variables": network.graph.names,
            "states": list(map(list, network.state_names or ())),
        }
        shared = {"lower_bound": comparison.lower_bound, "refusals": dict(comparison.refusals)}
        print_json(_document(answer) | shared | names | {"results": runs})
    else:
        click.echo(f"{comparison}\n\n{_text(answer, options['task'])}")
    if plot:
        save_plot(comparison.plot, plot)


def _read(path: str, evidence: str | None) -> "MarkovNetwork":
    from ..network.files import read_bif, read_uai

    return (read_bif if path.lower().endswith(".bif") else read_uai)(path, evidence)


def _observed(network: "MarkovNetwork", observations: tuple[str, ...]) -> "MarkovNetwork":
    for observation in observations:
        variable, equals, state = (word.strip() for word in observation.partition("="))
        numbered = network.graph.names is None
        if (
            not equals
            or (numbered and not (variable + state).isdecimal())
            or "" in (variable, state)
        ):
            example = "3=0, by numbers" if numbered else "smoke=yes"
            raise InputError(
                f"--observe takes VARIABLE=STATE, as in {example}, not {observation!r}."
            )
        network = network.condition({int(variable): int(state)} if numbered else {variable: state})
    return network


def _answer(comparison: "Comparison", task: str) -> "Result":
    if task == "map":
        return comparison.best
    return min(comparison.values(), key=lambda r: (r.marginals is None, r.status != "optimal"))


def _marginals(result: "Result") -> list[list[float]] | None:
    """Give each variable's marginals, as many as it has states."""
    if result.marginals is None:
        return None
    return [list(shares.values()) for shares in result.named_marginals.values()]


def _document(result: "Result") -> dict[str, Any]:
    keys = "engine", "status", "seconds", "energy", "lower_bound", "log_partition", "labels"
    return {key: getattr(result, key) for key in keys} | {"marginals": _marginals(result)}


def _text(result: "Result", task: str) -> str:
    named = result.names is not None
    if task == "map":
        words = [
            f"{v}={state}" if named else str(state) for v, state in result.named_labels.items()
        ]
        return f"Labels ({result.engine}): {' '.join(words)}"
    if task == "pr" and result.log_partition is not None:
        return f"ln Z ({result.engine}): {result.log_partition:.10g}"
    if task == "mar" and result.marginals is not None:
        rows = [
            f"{variable}: " + " ".join(f"{state}=" * named + f"{p:.6f}" for state, p in row.items())
            for variable, row in result.named_marginals.items()
        ]
        return "\n".join([f"Marginals ({result.engine}):", *rows])
    return _NO_ANSWER


def _result_file(result: "Result", task: str) -> str:
    from ..network.exchange import uai

    if task == "map":
        return uai.labels_text(result.labels.tolist())
    if task == "pr" and result.log_partition is not None:
        return uai.partition_text(result.log_partition)
    if task == "mar" and (marginals := _marginals(result)):
        return uai.marginals_text(marginals)
    raise InputError(_NO_ANSWER)
