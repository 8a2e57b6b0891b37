"""Bring the JSON of a version 1 ``.gseg`` file up to today's format."""

from typing import Any

# Version 1 named a type by its module. A public type keeps its package and its own name.
_PRIVATE_TYPES = {
    "model.model.Model": "Model",
    "model.training.Fitted": "Fitted",
    "model.superpixels.Superpixels": "Superpixels",
    "core.image.Image": "Image",
    "features.mixture.Mixture": "GaussianMixture",
    "features.exposure.Exposure": "IntensityScale",
    "features.robust_statistics.Estimate": "Estimate",
    "features.atlas.Atlas": "atlas.Atlas",
    "potentials.nuclei_training.NucleusClassifier": "nuclei.v1.Classifier",
    "features.nuclei.nucleus.NucleusFeatures": "nuclei.v1.Features",
    "features.nuclei.survey.Survey": "nuclei.v1.Parameters",
    "objects.evidence.Usual": "nuclei.v1.TypicalShape",
    "features.classes.appearance.Appearance": "robust.Appearance",
    "features.classes.bias_field.BiasField": "robust.BiasField",
    "features.classes.class_search.Found": "robust.ClassEstimate",
    "features.classes.t_classes.TClasses": "robust.StudentMixture",
    "features.classes.value_space.ValueSpace": "robust.ValueSpace",
}

# What these learned needs the method of that time. A model's untrained parts take today's.
_TRAINED_TYPES = {"potentials.Nuclei": "nuclei.v1.Nuclei", "objects.Split": "nuclei.v1.Split"}

# For a stable type name: the fields of version 1 that have another name now, or are gone (None).
_RENAMED_FIELDS: dict[str, dict[str, str | None]] = {
    "robust.ClassEstimate": {
        "whiteness": "noise_share",
        "evident": "separated",
        "n_seen": "n_modes",
    },
    "robust.Appearance": {"light": "bias_field"},
    "robust.StudentMixture": {"strays": "outlier_share"},
    "potentials.Geodesic": {"terrain_": None, "colors_": None},
    "nuclei.v1.Nuclei": {"survey_": "parameters_"},
    "potentials.Nuclei": dict.fromkeys(["stain_", "trained_", "survey_"]),
    "objects.Split": dict.fromkeys(["join_weights_", "keep_weights_", "usual_"]),
}


def from_version_1(entry: Any, trained: bool = False) -> Any:
    """Give an encoded value with today's names for its types and their fields."""
    match entry:
        case list():
            return [from_version_1(item, trained) for item in entry]
        case {"class": str(path), "fields": dict(fields)}:
            parts = path.split(".")
            name = _PRIVATE_TYPES.get(path, f"{parts[0]}.{parts[-1]}")
            trained = trained or name == "Fitted" or bool(fields.get("trained_"))
            name = _TRAINED_TYPES.get(name, name) if trained else name
            renamed = {"exposure_": "intensity_scale_"} | _RENAMED_FIELDS.get(name, {})
            kept = {
                new: from_version_1(value, trained)
                for old, value in fields.items()
                if (new := renamed.get(old, old))
            }
            return {"class": name, "fields": kept}
        case dict():
            return {key: from_version_1(item, trained) for key, item in entry.items()}
    return entry
