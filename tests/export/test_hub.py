import json

import huggingface_hub
import pytest

from trt_pipeline.errors import InputError
from trt_pipeline.export.hub import snapshot

CHECKPOINTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


def fetch(required=("config.json",)):
    found = snapshot("owner/repo", None, required, CHECKPOINTS, optional=["processor.json"], refresh=True)
    return found.commit, [path.relative_to(found.folder).as_posix() for path in found.files]


def test_only_the_best_checkpoint_is_fetched_and_it_works_offline(hub):
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}).encode()
    files = {"config.json": b"{}", CHECKPOINTS[1]: index, "1.safetensors": b"1", "2.safetensors": b"2"}
    commit = hub.push({**files, "pytorch_model.bin": b"pickle", "README.md": b"text"})
    assert fetch() == (commit, list(files))
    hub.requests.clear()
    assert fetch() == (commit, list(files))
    assert hub.requests == [("GET", "/api/models/owner/repo/revision/main")]
    hub.stop()
    assert fetch() == (commit, list(files))


@pytest.mark.parametrize("required", [(), ("config.json",)])
def test_new_commit_may_have_other_files(hub, required):
    hub.push({"config.json": b"{}", "pytorch_model.bin": b"pickle"})
    assert fetch(required)[1] == [*required, "pytorch_model.bin"]
    commit = hub.push({"config.json": b"{}", "model.safetensors": b"safe", "processor.json": b"[]"})
    assert fetch(required) == (commit, [*required, "model.safetensors", "processor.json"])


def test_mirror_that_answers_a_bare_404(hub):
    hub.absent = {}
    commit = hub.push({"config.json": b"{}", "pytorch_model.bin": b"pickle"})
    assert fetch() == (commit, ["config.json", "pytorch_model.bin"])


def test_repository_without_weights(hub):
    hub.push({"config.json": b"{}"})
    with pytest.raises(InputError, match=r'has none of "model.safetensors"'):
        fetch()


def test_cache_filled_by_another_tool_serves_in_offline_mode(hub, monkeypatch):
    commit = hub.push({"config.json": b"{}", "pytorch_model.bin": b"pickle"})
    for name in ("config.json", "pytorch_model.bin"):
        huggingface_hub.hf_hub_download("owner/repo", name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert fetch() == (commit, ["config.json", "pytorch_model.bin"])


def test_download_that_breaks_off_is_one_message(hub):
    commit = hub.push({"config.json": b"{}"})
    hub.faults += [hub.answer(f"/api/models/owner/repo/{action}/main") for action in ("revision", "tree")]
    hub.faults += [(200, {"X-Repo-Commit": commit, "ETag": '"tag"', "Content-Length": 100}, b"")] * 100
    with pytest.raises(InputError, match=r"^cannot download hf://owner/repo/config.json"):
        fetch()
