"""graphseg solve: inference on a network in UAI format."""

from typing import TYPE_CHECKING, Any

import click

from .common import check_plot_name, json_option, overwrite_option, print_json, save_plot

if TYPE_CHECKING:
    from ..inference.comparison import Comparison
    from ..inference.result import Result


@click.command("solve")
@click.argument("path", metavar="NETWORK.uai")
@click.option("--evidence", metavar="FILE", help="A UAI evidence file to condition on.")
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
@click.option("--sweeps", type=int, metavar="N", help="The sweeps that a sampler keeps.")
@click.option("--seed", type=int, metavar="N", help="For anything random.")
@click.option("--plot", metavar="PNG", help="Draw each engine's energy against time.")
@overwrite_option
@json_option
def command(
    path: str,
    evidence: str | None,
    engines: tuple[str, ...],
    plot: str | None,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run inference on a network in UAI format.

    Energies are −ln of the product of the factors, and all logarithms are natural. Of several
    engines, the answer shown is that of least energy or, for mar and pr, the first exact one.
    """
    from ..inference.comparison import compare
    from ..io.writing import check_outputs
    from ..network.exchange.uai import read_uai

    check_plot_name(plot)
    check_outputs([plot], [path, evidence], overwrite)
    given = {name: value for name, value in options.items() if value is not None}
    comparison = compare(read_uai(path, evidence), engines or ["auto"], **given)
    answer = _answer(comparison, options["task"])
    if as_json:
        runs = [_document(result) for result in comparison.values()]
        shared = {"lower_bound": comparison.lower_bound, "refusals": dict(comparison.refusals)}
        print_json(_document(answer) | shared | {"results": runs})
    else:
        click.echo(f"{comparison}\n\n{_text(answer, options['task'])}")
    if plot:
        save_plot(comparison.plot, plot)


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
    if task == "map":
        return f"Labels ({result.engine}): {' '.join(map(str, result.labels))}"
    if task == "pr" and result.log_partition is not None:
        return f"ln Z ({result.engine}): {result.log_partition:.10g}"
    if task == "mar" and (marginals := _marginals(result)):
        rows = (f"{i}: {' '.join(f'{p:.6f}' for p in row)}" for i, row in enumerate(marginals))
        return "\n".join([f"Marginals ({result.engine}):", *rows])
    return "The time ran out before there was an answer. Raise --time-limit."
