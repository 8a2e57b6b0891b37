"""The sets on which `gs.refine` is measured, each by the protocol of its SOURCE.md."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image


class Case(NamedTuple):
    image: Any
    scores: Any  # Logits or probabilities, as the classifier gave them.
    truth: Any  # 0..K-1, and -1 where it is not scored.
    tuning: bool


def _read(path: Path) -> Any:
    return np.asarray(Image.open(path))


def camvid_dinov2(data: Path) -> list[Case]:
    cases = []
    for path in sorted((data / "camvid_dinov2").glob("*_logits.npy")):
        image, truth = (
            _read(path.with_name(path.name.replace("logits.npy", f"{part}.png")))
            for part in ("image", "labels")
        )
        truth = np.where(truth == 11, -1, truth.astype(int))
        cases.append(Case(image, np.load(path), truth, path.name.startswith("val")))
    return cases


def grabcut50_coarse(data: Path) -> list[Case]:
    cases = []
    for number, path in enumerate(sorted((data / "grabcut50_coarse").glob("*.npy"))):
        image = _read(next((data / "grabcut50/images").glob(f"{path.stem}.*")))
        truth = _read(data / f"grabcut50/truth/{path.stem}.png").astype(int)
        cases.append(
            Case(image, np.load(path), np.where(truth == 128, -1, truth // 255), number % 4 == 0)
        )
    return cases


def voc7_noisy(data: Path) -> list[Case]:
    cases = []
    for number, path in enumerate(sorted((data / "voc7_noisy").glob("*_coarse.npz"))):
        image, truth = (
            _read(path.with_name(path.name.replace("coarse.npz", f"{part}.png")))
            for part in ("image", "labels")
        )
        scores = 0.99 * np.load(path)["p"].astype(np.float32) + 0.01 / 21
        cases.append(Case(image, scores, truth.astype(int), number % 2 == 0))
    return cases


def pixels_drive(data: Path) -> list[Case]:
    from skimage.feature import multiscale_basic_features
    from sklearn.ensemble import RandomForestClassifier

    def features(image: Any) -> Any:
        return multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=-1)

    folder = data / "pixels_drive"
    marks = _read(folder / "train/eye21_marks.png")
    forest = RandomForestClassifier(30, random_state=0)
    forest.fit(features(_read(folder / "train/eye21_image.png"))[marks > 0], marks[marks > 0])
    cases = []
    for number, path in enumerate(sorted(folder.glob("test/*_image.png"))):
        image = _read(path)
        truth = _read(path.with_name(path.name.replace("image", "labels"))).astype(int) - 1
        scores = forest.predict_proba(features(image).reshape(truth.size, -1))
        cases.append(Case(image, scores.reshape(*truth.shape, 2), truth, number % 2 == 0))
    return cases


def pooled_iou(cases: list[Case], found: list[Any]) -> float:
    """Give the mean IoU of the classes that occur, from one confusion matrix."""
    truth = np.concatenate([case.truth[case.truth >= 0] for case in cases])
    labels = np.concatenate([f[case.truth >= 0] for case, f in zip(cases, found, strict=True)])
    size = max(truth.max(), labels.max()) + 1
    counts = np.bincount(truth * size + labels, minlength=size**2).reshape(size, size)
    present = counts.sum(axis=1) > 0
    union = counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()
    return float(np.mean(counts.diagonal()[present] / union[present]))


def mean_iou(cases: list[Case], found: list[Any]) -> float:
    """Give the IoU of label 1, as a mean over the images."""
    return float(np.mean([_iou(case, f) for case, f in zip(cases, found, strict=True)]))


def mean_dice(cases: list[Case], found: list[Any]) -> float:
    """Give the Dice of label 1, as a mean over the images."""
    ious = np.array([_iou(case, f) for case, f in zip(cases, found, strict=True)])
    return float(np.mean(2 * ious / (1 + ious)))


def _iou(case: Case, found: Any) -> float:
    truth, labels = case.truth == 1, (found == 1) & (case.truth >= 0)
    return (truth & labels).sum() / (truth | labels).sum()


SETS = {
    camvid_dinov2: pooled_iou,
    grabcut50_coarse: mean_iou,
    voc7_noisy: pooled_iou,
    pixels_drive: mean_dice,
}
