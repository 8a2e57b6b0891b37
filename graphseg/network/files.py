"""Networks in files: the UAI format, with its evidence files, and BIF."""

import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..core.atomic import atomic_path, check_overwrite
from ..core.errors import InputError
from ..core.limits import check_memory
from .exchange import uai
from .exchange.pgmpy import parse_bif
from .network import MarkovNetwork


def read_uai(
    path: str | os.PathLike[str], evidence: str | os.PathLike[str] | None = None
) -> MarkovNetwork:
    """Read a model in UAI format, as a network whose costs are ``−ln`` of its entries.

    Parameters
    ----------
    path : path
        A ``MARKOV`` or ``BAYES`` model. Its factors may have any order, and its variables
        different numbers of states.
    evidence : path, optional
        An evidence file, on which the network is conditioned.

    Returns
    -------
    MarkovNetwork
        With the terms ``"nodes"`` and ``"edges"``, and a `FactorTerm` for each larger shape.

    Raises
    ------
    InputError
        Naming the line, if a file is malformed, or a ``BAYES`` table does not sum to 1.
    TooLargeError
        If a factor could not be held.
    """
    factors = uai.parse_model(uai.Tokens(_read_text(path), path))
    with _naming(path):
        network = MarkovNetwork.from_factors(factors)
    return _given(network, evidence)


def read_bif(
    path: str | os.PathLike[str], evidence: str | os.PathLike[str] | None = None
) -> MarkovNetwork:
    """Read a Bayesian network in BIF, as a network whose energy is ``−ln P``.

    Parameters
    ----------
    path : path
        The model.
    evidence : path, optional
        A UAI evidence file, which numbers variables and states from 0, in the file's order.

    Returns
    -------
    MarkovNetwork
        With the names of the variables and of their states.
    """
    text = _read_text(path)
    with _naming(path):
        network = MarkovNetwork.from_factors(parse_bif(text))
    return _given(network, evidence)


def write_uai(
    network: MarkovNetwork,
    path: str | os.PathLike[str],
    evidence: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write a network in UAI format, so that `read_uai` gives every labelling the same energy.

    The format has no names. A grid's nodes are numbered in C order, less those outside the mask.

    Parameters
    ----------
    network : MarkovNetwork
        What to write. Its evidence and forbidden states become zeros in the tables.
    path : path
        The model file.
    evidence : path, optional
        An evidence file to write too, which lists the nodes that are held at one label.
    overwrite : bool, optional
        Whether files that exist may be replaced.
    """
    if not isinstance(network, MarkovNetwork):
        raise InputError(f"write_uai takes a network and then a path, not {network!r:.60} first.")
    if evidence is not None and Path(evidence).resolve() == Path(path).resolve():
        raise InputError(f"The model and its evidence cannot both be written to {path}.")
    for target in (path, evidence or path):
        check_overwrite(target, overwrite)
    factors = network.to_factors()
    with atomic_path(path, overwrite=overwrite) as scratch:
        scratch.write_text(uai.model_text(factors), encoding="ascii")
        if evidence is not None:
            with atomic_path(evidence, overwrite=overwrite) as beside:
                beside.write_text(uai.evidence_text(factors), encoding="ascii")


def _given(network: MarkovNetwork, evidence: str | os.PathLike[str] | None) -> MarkovNetwork:
    if evidence is None:
        return network
    sizes = list(map(len, network.state_names or ()))
    observed = uai.parse_evidence(uai.Tokens(_read_text(evidence), evidence), sizes)
    held = np.full(len(sizes), -1)
    held[list(observed)] = list(observed.values())
    return network.condition(held) if observed else network


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error


def _read_text(path: str | os.PathLike[str]) -> str:
    """Read a model's file, in UTF-8 or, as PowerShell and Notepad may save it, in UTF-16."""
    try:
        check_memory(40 * Path(path).stat().st_size, f"Reading {path}", "Use a smaller model.")
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    if data.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed. Unpack it first, with gunzip.")
    encoding = "utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
