"""Images and volumes as explicit Markov networks.

Potentials say what is likely, an engine finds the labels, and a learner finds the weights.
The public names are listed in ``__init__.pyi``, and each is imported on first use.
"""

from .core.lazy import exports

__getattr__, __dir__, __all__ = exports(__name__, __file__)

__version__ = "0.2.0"
