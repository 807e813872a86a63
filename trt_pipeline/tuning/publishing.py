"""The tuned bundle: the chosen candidate's own files, with the others inside it for a search on another host."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from trt_pipeline.bundle.publish import own_files
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.nightly.suite_file import file_name
from trt_pipeline.recipe.document import Document, dump_document
from trt_pipeline.recipe.overrides import apply_override, as_overrides
from trt_pipeline.records.tuning import CANDIDATES, TUNED_RECIPE, Tuning
from trt_pipeline.storage import copy_file, sha256_file, write_text


def assemble(folder: Path, tuning: Tuning, bundles: Mapping[str, Bundle], overrides: list[str]) -> Bundle:
    """`bundles` are the candidates' own, by name. Files that several have are stored once."""
    chosen, files, stored = bundles[tuning.published], {}, dict[str, Path]()
    for name in chosen.manifest.files:  # copies, since these are the ones that a user may touch
        copy_file(chosen.file(name), folder / name)
    places = {name: f"{CANDIDATES}/{file_name(name)}" for name in bundles}
    for name, bundle in bundles.items():
        for file, known in own_files(bundle.path).items():
            files[f"{places[name]}/{file}"] = digest = known or sha256_file(bundle.file(file))
            _link(stored.setdefault(digest, bundle.file(file)), folder / places[name] / file)

    settings = next(one.settings for one in tuning.candidates if one.name == tuning.published)
    document = Document(TUNED_RECIPE, {key: value for key, value in tuning.recipe.items() if key != "tune"})
    for assignment in [*overrides, *as_overrides(settings)]:
        apply_override(document, assignment)
    write_text(folder / TUNED_RECIPE, dump_document(document.data))
    files[TUNED_RECIPE] = sha256_file(folder / TUNED_RECIPE)

    candidates = [one.model_copy(update={"bundle": places.get(one.name)}) for one in tuning.candidates]
    changes = {"files": chosen.manifest.files | files, "tuning": tuning.model_copy(update={"candidates": candidates})}
    return Bundle(folder, chosen.manifest.model_copy(update=changes))


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # the file system has no hard links
        copy_file(source, target)
