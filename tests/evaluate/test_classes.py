import pytest

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses, match_categories, match_labels
from trt_pipeline.evaluate.labels import pair_by_name

NAMES = ["n01 tench", "Great white shark, man-eater", "n03 crane", "n04 crane"]
COCO = {1: "person", 4: "motorcycle", 5: "airplane"}


@pytest.mark.parametrize(
    ("labels", "indices"),
    [(["n01", "n04"], [0, 3]), (["TENCH", "great_white_shark"], [0, 1]), (["0", "3.0"], [0, 3])],
)
def test_a_label_finds_its_class(labels, indices):
    assert match_labels(labels, ModelClasses(4, NAMES), listed=True) == (dict(zip(labels, indices, strict=True)), [])


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["crane"], "fits the classes"), (["1", "4"], "run up to 4"), (["a", "b", "c", "d"], "not among")],
)
def test_a_label_that_fits_no_class_or_two_is_refused(labels, message):
    with pytest.raises(InputError, match=message):
        match_labels(labels, ModelClasses(4, NAMES), listed=True)


@pytest.mark.parametrize(
    ("classes", "indices"),
    [
        (ModelClasses(3, []), [0, 1, 2]),
        (ModelClasses(6, []), [1, 4, 5]),
        (ModelClasses(3, ["person", "motorbike", "aeroplane"]), [0, 1, 2]),
        (ModelClasses(4, ["airplane", "cat", "Motorcycle", "person"]), [3, 2, 0]),
    ],
)
def test_categories_with_gaps_find_their_classes(classes, indices):
    found = match_categories(COCO, COCO, classes)
    assert [found[category] for category in COCO] == indices


@pytest.mark.parametrize("classes", [ModelClasses(4, []), ModelClasses(3, ["motorbike", "person", "aeroplane"])])
def test_categories_that_do_not_fit_are_refused(classes):
    with pytest.raises(InputError, match=r"evaluate\.classes"):
        match_categories(COCO, COCO, classes)


def test_photos_of_one_name_are_told_apart_by_their_folders(tmp_path):
    photos = [tmp_path / "day" / "1.JPG", tmp_path / "night" / "1.jpg", tmp_path / "day" / "2.jpg"]
    assert pair_by_name(photos, ["D:\\set\\night\\1.png", "day/1.jpg"]) == {photos[0]: 1, photos[1]: 0}
    with pytest.raises(InputError, match="could label"):
        pair_by_name(photos, ["1.jpg"])
