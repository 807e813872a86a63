import pytest

from trt_pipeline.errors import InputError
from trt_pipeline.evaluate.classes import ModelClasses, first_conflict, match_categories, match_labels
from trt_pipeline.evaluate.labels.pairing import pair_by_name

NAMES = ["n01 tench", "Great white shark, man-eater", "n03 crane", "n04 crane"]
COCO = {1: "person", 4: "motorcycle", 5: "airplane"}


@pytest.mark.parametrize(
    ("labels", "indices"),
    [(["n01", "n04"], [0, 3]), (["TENCH", "great_white_shark"], [0, 1]), (["0", "3.0"], [0, 3])],
)
def test_a_label_finds_its_class(labels, indices):
    assert match_labels(labels, ModelClasses(4, NAMES), listed=True).indices == dict(zip(labels, indices, strict=True))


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


@pytest.mark.parametrize(
    "classes",
    [
        ModelClasses(4, []),
        ModelClasses(3, ["motorbike", "person", "aeroplane"]),
        ModelClasses(3, ["ant", "bee", "cat"]),
    ],
)
def test_categories_that_do_not_fit_are_refused(classes):
    with pytest.raises(InputError, match=r"evaluate\.classes"):
        match_categories(COCO, COCO, classes)


def test_photos_of_one_name_are_told_apart_by_their_folders(tmp_path):
    photos = [tmp_path / "day" / "1.JPG", tmp_path / "night" / "1.jpg", tmp_path / "day" / "2.jpg"]
    assert pair_by_name(photos, ["D:\\set\\night\\1.png", "day/1.jpg"]) == {photos[0]: 1, photos[1]: 0}
    with pytest.raises(InputError, match="could label"):
        pair_by_name(photos, ["1.jpg"])


def test_a_label_beside_the_photos_place_beats_one_in_another_folder(tmp_path):
    photo = tmp_path / "2.jpg"
    assert pair_by_name([photo], ["2.txt", "old/2.txt"]) == {photo: 0}
    assert pair_by_name([photo], ["2.png", "2.jpg", "2.bmp"]) == {photo: 1}
    with pytest.raises(InputError, match=r"could label .* evaluate\.labels"):
        pair_by_name([photo], ["new/2.txt", "old/2.txt"])


def test_many_photos_of_one_name_are_paired(tmp_path):
    """Comparing each with each would take minutes."""
    photos = [tmp_path / f"clip{number}" / "frame.jpg" for number in range(10_000)]
    assert list(pair_by_name(photos, [f"clip{n}/frame.txt" for n in range(10_000)]).values()) == list(range(10_000))


@pytest.mark.parametrize("label", ["dog", "hot", "up"])
def test_one_word_of_a_name_is_not_the_name(label):
    assert ModelClasses(3, ["hot dog", "cat", "7 up"]).find(label) is None


@pytest.mark.parametrize("line", ["n07 hot dog, frank", "7 hot dog", "7: hot dog", "7,hot dog", "/m/hd\thot dog"])
def test_an_id_may_stand_before_a_name(line):
    assert ModelClasses(2, ["3 cat", line]).find("Hot_dog") == 1


def test_numbered_folders_are_indices_only_where_image_folder_agrees():
    def match(labels, names=(), count=12, folders=True):
        return match_labels(labels, ModelClasses(count, names), listed=False, folders=folders).indices

    numbers = [str(number) for number in range(12)]
    for labels in (numbers, ["1", "2"]):
        with pytest.raises(InputError, match=r'"2" may be class 2, or class 4 .* evaluate\.classes'):
            match(labels)
    assert match(numbers, sorted(numbers))["2"] == 4
    assert match(numbers, numbers)["2"] == match(numbers, folders=False)["2"] == match(numbers[:10], count=10)["2"] == 2
    assert match([number.zfill(2) for number in numbers])["02"] == 2


def test_labels_are_alphabetical_only_for_a_model_without_names():
    assert match_labels(["pos", "neg"], ModelClasses(2, ["LABEL_0", "LABEL_1"]), listed=False).alphabetical
    with pytest.raises(InputError, match=r"evaluate\.classes"):
        match_labels(["pos", "neg"], ModelClasses(2, ["good", "bad"]), listed=False)


@pytest.mark.parametrize(
    ("listed", "conflict"),
    [
        (["Ant", "n02 bee", "zebra, Equus"], None),
        (["n01", "n02", "n03"], None),
        (["fourmi, ant", "abeille, bee", "zebra"], None),
        (["zebra", "bee", "ant"], 0),
        (["0 ant", "1 zebra", "2 bee"], 1),
        (["ant", "yak", "zebra"], 1),
    ],
)
def test_two_lists_of_classes_must_agree(listed, conflict):
    assert first_conflict(listed, ["ant", "bee", "zebra"]) == conflict


def test_names_that_start_alike_may_not_be_swapped():
    assert first_conflict(["apple, red", "apple, green"], ["apple, green", "apple, red"]) == 0
