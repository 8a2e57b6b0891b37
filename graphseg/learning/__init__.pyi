from .base import Learner as Learner
from .max_likelihood import MaxLikelihood as MaxLikelihood
from .max_margin import MaxMargin as MaxMargin
from .minimum_error import MinimumError as MinimumError
from .objective import LearningCurve as LearningCurve
from .pseudo_likelihood import PseudoLikelihood as PseudoLikelihood
from .safeguard import learn_weights as learn_weights
