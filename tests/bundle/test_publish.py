import json
from pathlib import Path

import pytest

from trt_pipeline.bundle import publish as publishing
from trt_pipeline.bundle.publish import publish, staging
from trt_pipeline.errors import InputError
from trt_pipeline.storage import sha256_file


def put(destination, files):
    with staging(destination) as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        hashes = {name: sha256_file(folder / name) for name in files}
        (folder / "manifest.json").write_text(json.dumps({"format_version": 1, "stages": {}, "files": hashes}))
        publish(folder, destination)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "manifest.json")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.fixture(params=["atomic swap", "two renames"])
def out(request, tmp_path, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(publishing, "_exchange", lambda first, second: False)
    return tmp_path / "out"


def test_the_old_bundle_goes_and_other_files_stay(out):
    put(out, {"model.plan": "old", "golden/a.npy": "old", "fault/x": "old"})
    (out / "notes.txt").write_text("mine")
    (out / "golden" / "mine.npy").write_text("mine")
    (out / "latest").symlink_to("model.plan")
    (out / "empty").mkdir()
    put(out, {"model.plan": "new"})
    assert contents(out) == {"model.plan": "new", "latest": "new", "notes.txt": "mine", "golden/mine.npy": "mine"}
    assert (out / "empty").is_dir() and not (out / "fault").exists()
    assert [path.name for path in out.parent.iterdir() if path.is_dir()] == ["out"]


def test_a_stranger_with_one_of_our_names_is_kept_under_another(out):
    out.mkdir()
    (out / "model.plan").write_text("mine")
    (out / "manifest.json").write_text('{"of": "a web app"}')
    put(out, {"model.plan": "new"})
    assert contents(out) == {
        "model.plan": "new",
        "model.plan.kept": "mine",
        "manifest.json.kept": '{"of": "a web app"}',
    }


def test_a_file_of_ours_that_someone_replaced_is_kept_too(out):
    put(out, {"model.plan": "old"})
    (out / "model.plan").write_text("from trtexec")
    put(out, {"model.plan": "new"})
    assert contents(out) == {"model.plan": "new", "model.plan.kept": "from trtexec"}


def test_a_kill_between_the_two_renames_is_undone_by_the_next_run(tmp_path):
    put(tmp_path / "out", {"model.plan": "old"})
    (tmp_path / "out").rename(tmp_path / ".out.previous")
    with staging(tmp_path / "out"):
        assert contents(tmp_path / "out") == {"model.plan": "old"}


def test_a_link_to_the_bundle_stays_a_link(tmp_path):
    put(tmp_path / "real", {"model.plan": "old"})
    (tmp_path / "link").symlink_to("real")
    put(tmp_path / "link", {"model.plan": "new"})
    assert (tmp_path / "link").is_symlink() and contents(tmp_path / "real") == {"model.plan": "new"}


def test_places_that_cannot_be_swapped(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        put(tmp_path / "file", {})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="working directory"):
        put(Path(), {})
