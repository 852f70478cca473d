import pytest

import crossvqa
from crossvqa import InputError


@pytest.fixture
def found(image, tmp_path):
    def found(files, *names):
        for file, color in zip(files, ("red", "blue", "green"), strict=False):
            image(tmp_path / file, color)
        rows = "".join(f"{name},Which?,{number}\n" for number, name in enumerate(names))
        (tmp_path / "q.csv").write_text(f"image,question,answer\n{rows}")
        records = sorted(crossvqa.records(tmp_path), key=lambda record: record["answers"])
        assert len({record["image_id"] for record in records}) == len(names)
        return [(r["image_path"] or "").removeprefix(f"{tmp_path}/") for r in records]

    return found


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("photos/a.b.png", "a.b"),
        ("photos/a.png", "photos/a"),
        ("photos/a.png", "Photos\\\\A.PNG"),
        ("photos/a.png", "shop/photos/a"),
        ("a.png", "imgs/a.png"),
        ("images/val/a.png", "coco/val/a.png"),
        ("photos/a.png", "/home/me/pics/a.png"),
        ("photos/a.png", "D:\\pics\\a.png"),
        ("photos/a b.png", "https://example.org/pics/a%20b.png?size=2"),
        ("photos/a.png", "/data/local-files/?d=mine/a.png"),
        ("photos/1a2b3c4d-a.png", "/data/upload/3/1a2b3c4d-a.png"),
        ("photos/12.png", "12.0"),
        ("photos/0012.png", "12"),
    ],
)
def test_a_reference_as_people_write_it(found, file, name):
    assert found([file], name) == [file]


@pytest.mark.parametrize("name", ["012345678905.png", "000000000042.png", "VizWiz_val_1.png"])
def test_images_whose_names_look_alike_stay_apart(found, name):
    files = [f"{side}/{name}" for side in ("front", "back", "top")]
    assert found(files, *files) == files


@pytest.mark.parametrize("name", ["cats/1.png", "/home/me/cats/1.png"])
@pytest.mark.parametrize("namesake", ["dogs/1.png", "1.png"])
def test_a_missing_image_is_not_another_folders(found, name, namesake):
    assert found([namesake, "cats/2.png"], name) == [""]


@pytest.mark.parametrize(
    ("files", "names", "message"),
    [
        (["a.png", "a.jpg"], ["a"], "line 2: 'a' could be any of"),
        (["012.png", "0012.png"], ["12"], "line 2: .* could be any of"),
        (["x/1.png"], ["/me/cats/1.png", "/me/dogs/1.png"], "line 3: .* both fit only"),
    ],
)
def test_an_ambiguous_reference_is_refused(found, files, names, message):
    with pytest.raises(InputError, match=message):
        found(files, *names)
