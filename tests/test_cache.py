import os

import pytest

from trt_pipeline import cache
from trt_pipeline.schema import Record


class Note(Record):
    text: str


def store(key, bundle):
    def produce(folder):
        (folder / "blob").write_bytes(bytes(10_000))
        return Note(text=key)

    return cache.cached_stage("test", {"key": key}, Note, produce, bundle)


def test_trimming_removes_the_least_recently_used_and_nothing_foreign(empty_cache, tmp_path):
    for key in "abc":
        store(key, tmp_path)
    for entry in cache.list_entries():
        os.utime(entry.path, (0, 0))
    assert store("a", tmp_path).cached
    names = ["photos/a.png", "downloads/set/a.zip", f"downloads/{'a' * 32}/b", "logs/build-20240101.log", "logs/a.lock"]
    theirs = [empty_cache / name for name in (*names, "plugins/nms/nms.cu", "stages/one.txt", "kernels/add.cu")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")

    assert len(cache.trim(15_000)) == 2
    assert [store(key, tmp_path).cached for key in "abc"] == [True, False, False]
    assert len(cache.trim(0)) == 3 and cache.list_entries() == []
    assert [path.read_text() for path in theirs] == ["mine"] * len(theirs)


def test_an_interrupted_stage_leaves_no_entry(empty_cache, tmp_path):
    def produce(folder):
        (folder / "half").write_text("written")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.cached_stage("test", {}, Note, produce, tmp_path)
    assert cache.list_entries() == []
