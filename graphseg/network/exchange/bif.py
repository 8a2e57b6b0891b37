"""Bayesian networks in the Bayesian Interchange Format, read by pgmpy."""

import os
import warnings

from ...core.errors import InputError
from ..network import MarkovNetwork
from .tokens import read_text
from .uai import with_evidence_file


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
    text = read_text(path)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from pgmpy.readwrite import BIFReader
    try:
        model = BIFReader(string=text).get_model()
    except Exception as error:  # The reader has no errors of its own: it fails wherever it trips.
        raise InputError(
            f"{path} is not a whole BIF file: pgmpy's reader stopped with "
            f"{type(error).__name__}: {error}. Is it truncated, or in another format?"
        ) from error
    try:
        network = MarkovNetwork.from_pgmpy(model)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    return network if evidence is None else with_evidence_file(network, evidence)
