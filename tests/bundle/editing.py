"""Copies of real bundles with a changed manifest, for cases that only a GPU host could really write."""

import hashlib
import json
import shutil
from contextlib import contextmanager


@contextmanager
def editing(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    yield manifest
    (folder / "manifest.json").write_text(json.dumps(manifest))


def variant(bundle, folder, **engine):
    shutil.copytree(bundle, folder)
    with editing(folder) as manifest:
        manifest["engine"] |= engine
    return folder


def add_file(folder, name, content):
    digest = hashlib.sha256(content).hexdigest()
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    with editing(folder) as manifest:
        manifest["files"][name] = digest
        if name == "model.plan":
            manifest["engine"]["sha256"] = digest
    return digest


def add_plugin(folder, name, content, embedded=False):
    digest = add_file(folder, f"plugins/{name}", content)
    with editing(folder) as manifest:
        manifest["engine"]["plugins"].append({"path": f"plugins/{name}", "sha256": digest, "embedded": embedded})


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
