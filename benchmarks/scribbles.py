"""The ready model ``scribbles`` on the GrabCut photographs, beside ``cv2.grabCut``.

Every second photograph, from the first, was used for tuning. With --time, each case is also raced
against OpenCV.
"""

import argparse

import numpy as np

import graphseg as gs
from benchmarks.common import (
    data_folder,
    mean_and_error,
    print_header,
    print_row,
    race,
)


def cases(scribble_set):
    folder = data_folder("grabcut50")
    for path in sorted((folder / "images").iterdir()):
        marks = gs.read_labels(folder / f"scribbles{scribble_set}" / f"{path.stem}.png")
        yield gs.read_image(path).data, marks, gs.read_labels(folder / "truth" / f"{path.stem}.png")


def iou(found, truth):
    scored, wanted = truth != 128, truth == 255
    return (found & wanted).sum() / ((found | wanted) & scored).sum()


def ours(pixels, marks):
    return gs.segment(pixels, scribbles=marks, channel_axis=-1) == 2


def opencv(pixels, marks):
    import cv2

    state = np.array([cv2.GC_PR_BGD, cv2.GC_BGD, cv2.GC_FGD], np.uint8)[marks]
    cv2.grabCut(pixels, state, None, None, None, 5, cv2.GC_INIT_WITH_MASK)
    return np.isin(state, (cv2.GC_FGD, cv2.GC_PR_FGD))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--sets", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    methods = {"graphseg": ours} | ({"cv2.grabCut": opencv} if arguments.time else {})
    print_header("set", "method", "IoU, all", "IoU, tuning half", "IoU, other half", "seconds")
    ours(*next(cases(1))[:2])
    for scribble_set in arguments.sets:
        seconds, scores = ({name: [] for name in methods} for _ in range(2))
        for pixels, marks, truth in cases(scribble_set):
            runs = {name: lambda m=m, p=pixels, s=marks: m(p, s) for name, m in methods.items()}
            for name, (took, found) in race(runs, repeats=1).items():
                seconds[name].append(took)
                scores[name].append(iou(found, truth))
        for name, score in scores.items():
            columns = score, score[::2], score[1::2], seconds[name]
            print_row(scribble_set, name, *(mean_and_error(column, 4) for column in columns))


if __name__ == "__main__":
    main()
