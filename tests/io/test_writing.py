import csv
import errno

import nibabel
import numpy as np
import pandas
import PIL.Image
import pytest
import SimpleITK
import tifffile
from scipy.spatial.transform import Rotation

from graphseg import Image, InputError
from graphseg.io.reading import read_image, read_labels, read_mask
from graphseg.io.writing import write_labels, write_map, write_table

SUFFIXES = [".tif", ".ome.tif", ".nii.gz", ".nrrd", ".mha", ".nc", ".ome.zarr"]
MEDICAL = [".nii.gz", ".nrrd", ".mha"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("shape", [(5, 4), (3, 5, 4)])
@pytest.mark.parametrize("highest", [255, 65_535, 70_000])
def test_labels_and_spacing_come_back(tmp_path, rng, suffix, shape, highest):
    labels = highest - rng.integers(0, 3, shape)
    like = Image(np.zeros(shape), spacing=(2.0, 0.3, 0.125)[-len(shape) :], unit="um")
    write_labels(tmp_path / f"a{suffix}", labels, like)
    np.testing.assert_array_equal(read_labels(tmp_path / f"a{suffix}", like), labels)
    image = read_image(tmp_path / f"a{suffix}")
    assert image.spacing == pytest.approx(like.spacing)
    assert image.unit == "um"


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy", "/"])
def test_maps_and_negative_labels_come_back(tmp_path, rng, suffix):
    values = rng.normal(size=(2, 5, 6)).astype(np.float32)
    write_map(f"{tmp_path}/map{suffix}", values)
    write_labels(f"{tmp_path}/labels{suffix}", np.sign(values))
    np.testing.assert_array_equal(read_image(f"{tmp_path}/map{suffix}").data, values)
    np.testing.assert_array_equal(read_labels(f"{tmp_path}/labels{suffix}"), np.sign(values))


def itk_geometry(path):
    image = SimpleITK.ReadImage(path)
    return [*image.GetSize(), *image.GetSpacing(), *image.GetOrigin(), *image.GetDirection()]


@pytest.mark.parametrize("source", MEDICAL)
@pytest.mark.parametrize("target", MEDICAL)
@pytest.mark.parametrize("depth", [1, 3])
def test_itk_lays_the_labels_over_an_oblique_image(tmp_path, source, target, depth):
    scan = SimpleITK.GetImageFromArray(np.zeros((depth, 5, 6), np.int16))
    scan.SetSpacing((0.5, 0.75, 3.0))
    scan.SetOrigin((-20.0, 31.0, 7.5))
    scan.SetDirection(Rotation.from_rotvec([0.2, -0.4, 1.0]).as_matrix().ravel())
    SimpleITK.WriteImage(scan, tmp_path / f"scan{source}")
    image = read_image(tmp_path / f"scan{source}")
    write_labels(tmp_path / f"labels{target}", np.ones(image.shape, int), image)
    expected = pytest.approx(itk_geometry(tmp_path / f"scan{source}"), abs=1e-4)
    assert itk_geometry(tmp_path / f"labels{target}") == expected
    assert read_mask(tmp_path / f"labels{target}", image).all()


def test_nifti_keeps_both_forms_and_drops_the_scale_factor(tmp_path):
    scan = nibabel.Nifti1Image(np.linspace(0, 9, 24).reshape(2, 3, 4), None, dtype=np.int16)
    scan.set_qform(np.diag([-2.0, 2, 3, 1]), "scanner")
    scan.set_sform([[2, 0.3, 0, 5], [0, 2, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]], "mni")
    scan.to_filename(tmp_path / "scan.nii")
    labels = np.arange(24).reshape(4, 3, 2)
    write_labels(tmp_path / "labels.nii", labels, read_image(tmp_path / "scan.nii"))
    written = nibabel.load(tmp_path / "labels.nii")
    np.testing.assert_array_equal(written.dataobj, labels.T)
    for form in "get_qform", "get_sform":
        np.testing.assert_equal(getattr(written, form)(True), getattr(scan, form)(True))


def test_imagej_gets_slices_spacing_and_origin(tmp_path):
    notes = {"axes": "ZYX", "spacing": 3.0, "unit": "um", "xorigin": -8.0, "yorigin": 2.0}
    volume = np.ones((3, 4, 5), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, resolution=(4, 2), metadata=notes)
    write_labels(tmp_path / "b.tif", volume, read_image(tmp_path / "a.tif"))
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert (file.series[0].axes, file.pages[0].resolution) == ("ZYX", (4, 2))
        for name in "spacing", "unit", "xorigin", "yorigin":
            assert file.imagej_metadata[name] == notes[name]


def test_a_png_has_a_palette_until_its_labels_need_more_bits(tmp_path):
    write_labels(tmp_path / "a.png", [[0, 1, 255]])
    with PIL.Image.open(tmp_path / "a.png") as picture:
        assert (picture.mode, np.asarray(picture).tolist()) == ("P", [[0, 1, 255]])
        assert np.asarray(picture.convert("L"))[0, 1] > 50
    write_labels(tmp_path / "b.png", [[0, 256, 65_535]])
    assert read_labels(tmp_path / "b.png").tolist() == [[0, 256, 65_535]]


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("a.png", [[65_536]], "65,535"),
        ("a.png", [[[1]], [[2]]], "3D"),
        ("a.jpg", [[1]], "lossy"),
        ("a.txt", [[1]], "suffix"),
        ("a.tif", [[0.5]], "whole numbers"),
        ("absent/a.tif", [[1]], "no folder"),
    ],
)
def test_what_cannot_be_written_leaves_nothing(tmp_path, name, labels, message):
    with pytest.raises(InputError, match=message):
        write_labels(tmp_path / name, labels)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_only_overwrite_replaces_and_never_the_input(tmp_path, name):
    path = tmp_path / name
    write_labels(path, [[1]])
    with pytest.raises(InputError, match="overwrite"):
        write_labels(path, [[2]])
    write_labels(path, [[3]], overwrite=True)
    (tmp_path / f"link_{name}").symlink_to(path)
    for output in path, tmp_path / f"link_{name}":
        with pytest.raises(InputError, match="change the input"):
            write_labels(output, [[4]], read_image(path), overwrite=True)
    assert read_labels(path).tolist() == [[3]]


def test_a_folder_of_other_things_is_never_replaced(tmp_path):
    (tmp_path / "a.zarr").mkdir()
    (tmp_path / "a.zarr" / "thesis.txt").write_text("years")
    with pytest.raises(InputError, match="folder"):
        write_labels(tmp_path / "a.zarr", [[1]], overwrite=True)


def test_a_full_disk_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_disk(path, *args, **options):
        path.write_bytes(b"II*")
        raise OSError(errno.ENOSPC, "No space left on device")

    write_labels(tmp_path / "a.tif", [[1]])
    monkeypatch.setattr(tifffile, "imwrite", fill_disk)
    with pytest.raises(InputError, match="No space left"):
        write_labels(tmp_path / "a.tif", [[2]], overwrite=True)
    assert [read_labels(path).tolist() for path in tmp_path.iterdir()] == [[[1]]]


def test_a_file_on_another_grid_shows_both(tmp_path):
    def save(name, shape, affine):
        nibabel.save(nibabel.Nifti1Image(np.ones(shape, np.uint8), affine), tmp_path / name)
        return tmp_path / name

    image = read_image(save("scan.nii", (4, 3, 2), np.eye(4)))
    with pytest.raises(InputError, match=r"\(2, 3, 5\).*\(2, 3, 4\)"):
        read_mask(save("wide.nii", (5, 3, 2), np.eye(4)), image)
    with pytest.raises(InputError, match=r"affine \[\[-1.0.*affine \[\[1.0"):
        read_mask(save("mirrored.nii", (4, 3, 2), np.diag([-1, 1, 1, 1])), image)
    fine, coarse = (Image(np.ones((2, 2), int), spacing=n, unit="um") for n in (0.5, 2))
    write_labels(tmp_path / "coarse.tif", coarse.data, coarse)
    with pytest.raises(InputError, match=r"spacing 2, 2 um.*spacing 0.5, 0.5 um"):
        read_labels(tmp_path / "coarse.tif", fine)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1.tif", "@sum", "-a", "007", "3-4", 'plain, "quoted".tif']
    write_table(tmp_path / "a.csv", pandas.DataFrame({"image": names, "mean": -1.5}))
    rows = list(csv.reader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))[1:]
    assert rows == [["'" * (name != names[-1]) + name, "-1.5"] for name in names]


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nii.gz", ".ome.zarr", ".geojson", ".zip"])
@pytest.mark.parametrize("shape", [(5, 6), (2, 5, 6)])
def test_a_time_series_comes_back_frame_by_frame(tmp_path, rng, suffix, shape):
    frames = rng.integers(0, 3, (3, *shape))
    write_labels(tmp_path / "movie.tif", frames, Image(frames[0], spacing=0.5, unit="um"))
    image = read_image(tmp_path / "movie.tif", time=2)
    write_labels(tmp_path / f"a{suffix}", frames, image)
    np.testing.assert_array_equal(read_labels(tmp_path / f"a{suffix}", image), frames[2])


@pytest.mark.parametrize("highest", [2, 300])
def test_a_tiff_has_a_colour_table_and_is_still_read_as_labels(tmp_path, capfd, highest):
    labels = np.array([[0, 1], [2, highest]])
    write_labels(tmp_path / "a.tif", labels, colors=[(0, 0, 0), (255, 0, 0)])
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert file.pages[0].colormap[:, :2].T.tolist() == [[0, 0, 0], [65_535, 0, 0]]
    np.testing.assert_array_equal(
        SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(tmp_path / "a.tif")), labels
    )
    np.testing.assert_array_equal(PIL.Image.open(tmp_path / "a.tif"), labels)
    assert capfd.readouterr().err == ""
