import numpy as np
import pytest

from graphseg import Image
from graphseg.core.errors import InputError
from graphseg.io.meshes import write_meshes


def read_polydata(path):
    with path.open("rb") as file:
        assert [file.readline() for _ in range(4)][2:] == [b"BINARY\n", b"DATASET POLYDATA\n"]
        points = np.frombuffer(file.read(12 * int(file.readline().split()[1])), ">f4")
        file.readline()
        _, count, size = file.readline().split()
        cells = np.frombuffer(file.read(4 * int(size)), ">i4").reshape(int(count), -1)
        assert [file.readline() for _ in range(4)][2] == b"SCALARS label int\n"
        labels = np.frombuffer(file.read(4 * int(count)), ">i4")
    return points.reshape(-1, 3).astype(float)[cells[:, 1:]], labels


def test_each_surface_is_closed_faces_outwards_and_lies_in_place(tmp_path):
    objects = np.zeros((12, 20, 30), int)
    objects[:10, 2:12, 5:15], objects[2:, 8:, 15:] = 3, 900
    write_meshes(tmp_path / "o.vtk", objects, spacing=(2, 1, 0.5))
    triangles, labels = read_polydata(tmp_path / "o.vtk")
    for label in (3, 900):
        volume = np.linalg.det(triangles[labels == label]).sum() / 6
        assert volume == pytest.approx(np.sum(objects == label), rel=0.03)
    assert triangles[labels == 3].min(axis=(0, 1)) == pytest.approx([2.25, 1.5, -1], abs=0.01)


def test_an_image_gives_outlines(tmp_path):
    write_meshes(tmp_path / "o.vtk", np.pad(np.ones((10, 20), int), 1))
    segments, _ = read_polydata(tmp_path / "o.vtk")
    assert np.linalg.norm(np.diff(segments, axis=1), axis=-1).sum() == pytest.approx(56 + 8**0.5)


def test_a_file_is_not_replaced_unasked_nor_misnamed(tmp_path):
    write_meshes(tmp_path / "o.vtk", np.zeros((3, 3), int))
    with pytest.raises(InputError, match="overwrite"):
        write_meshes(tmp_path / "o.vtk", np.ones((3, 3), int))
    with pytest.raises(InputError, match="vtk"):
        write_meshes(tmp_path / "o.stl", np.ones((3, 3), int))


def test_in_a_mirrored_world_the_faces_still_point_outwards(tmp_path):
    objects = np.pad(np.ones((8, 8, 8), int), 1)
    affine = np.array([[-2, 0, 0, 5], [0, 1, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1]])
    write_meshes(tmp_path / "o.vtk", objects, like=Image(objects, metadata={"affine": affine}))
    triangles, _ = read_polydata(tmp_path / "o.vtk")
    assert np.linalg.det(triangles).sum() / 6 == pytest.approx(2 * 8**3, rel=0.03)
    assert triangles.mean(axis=(0, 1)) == pytest.approx([4, -10.5, 11.5], abs=0.05)
