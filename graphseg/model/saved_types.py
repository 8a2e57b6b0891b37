"""The stable names by which a ``.gseg`` file refers to types, wherever their code lies."""

from dataclasses import is_dataclass
from importlib import import_module
from typing import Any

# A public data class goes by its public name, such as "potentials.Potts".
PUBLIC_PACKAGES = ("potentials", "inference", "learning", "objects", "classifiers", "features")

# The other types that a file may name. None touches a file or runs a string when it is made.
OTHER_TYPES = {
    "Model": "graphseg.model.model.Model",
    "Fitted": "graphseg.model.training.Fitted",
    "Calibration": "graphseg.model.calibration.Calibration",
    "Geometry": "graphseg.model.geometry.Geometry",
    "Superpixels": "graphseg.model.superpixels.Superpixels",
    "Image": "graphseg.core.image.Image",
    "GaussianMixture": "graphseg.imaging.mixture.Mixture",
    "IntensityScale": "graphseg.imaging.normalisation.IntensityScale",
    "Estimate": "graphseg.imaging.statistics.Estimate",
    "texture.Orientation": "graphseg.methods.texture.reorientation.TrainingOrientation",
    "atlas.Atlas": "graphseg.methods.atlas.label_fusion.Atlas",
    "nuclei.Parameters": "graphseg.methods.nuclei.estimation.Parameters",
    "nuclei.Stain": "graphseg.methods.nuclei.estimation.Stain",
    "nuclei.Training": "graphseg.methods.nuclei.potential.Training",
    "nuclei.TypeClassifier": "graphseg.methods.nuclei.adaptation.TypeClassifier",
    "nuclei.UNet": "graphseg.methods.nuclei.unet.UNet",
    "nuclei.v1.Classifier": "graphseg.methods.nuclei.version1.potential.NucleusClassifier",
    "nuclei.v1.Features": "graphseg.methods.nuclei.version1.potential.NucleusFeatures",
    "nuclei.v1.Nuclei": "graphseg.methods.nuclei.version1.potential.Nuclei",
    "nuclei.v1.Parameters": "graphseg.methods.nuclei.version1.estimation.NucleusParameters",
    "nuclei.v1.Split": "graphseg.methods.nuclei.version1.splitting.Split",
    "nuclei.v1.TypicalShape": "graphseg.methods.nuclei.version1.splitting.TypicalShape",
    "robust.Appearance": "graphseg.methods.robust.appearance.Appearance",
    "robust.BiasField": "graphseg.methods.robust.bias_field.BiasField",
    "robust.ClassEstimate": "graphseg.methods.robust.class_search.ClassEstimate",
    "robust.ColorCast": "graphseg.methods.robust.color_cast.ColorCast",
    "robust.StudentMixture": "graphseg.methods.robust.student_mixture.StudentMixture",
    "robust.ValueSpace": "graphseg.methods.robust.value_space.ValueSpace",
}
_NAMES = {place: name for name, place in OTHER_TYPES.items()}


def type_named(name: str) -> Any:
    """Give the type that a stable name stands for, or None."""
    if name in OTHER_TYPES:
        module, _, short = OTHER_TYPES[name].rpartition(".")
        return getattr(import_module(module), short)
    package, _, short = name.partition(".")
    if package not in PUBLIC_PACKAGES:
        return None
    public = import_module(f"graphseg.{package}")
    found = getattr(public, short) if short in public.__all__ else None
    return found if is_dataclass(found) else None


def stable_name(kind: type) -> str | None:
    """Give the stable name of one of graphseg's types, or None if it has none."""
    public = (f"{package}.{kind.__name__}" for package in PUBLIC_PACKAGES)
    return _NAMES.get(f"{kind.__module__}.{kind.__qualname__}") or next(
        (name for name in public if type_named(name) is kind), None
    )
