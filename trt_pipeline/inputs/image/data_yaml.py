"""Ultralytics' `data.yaml`, which says where a data set's photos are and what its classes are called."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trt_pipeline.errors import InputError
from trt_pipeline.storage import read_text


def is_data_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and not path.is_dir()


@dataclass(frozen=True)
class DataYaml:
    path: Path
    fields: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> DataYaml:
        """Every value stays text, so a class called `no` is not false. `download` is a script, and is never run."""
        try:
            fields = yaml.load(read_text(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        if not isinstance(fields, dict):
            raise InputError(f"{path} is not an Ultralytics data.yaml, which has the keys val and names.")
        return cls(path, {key.casefold(): value for key, value in fields.items()})

    @property
    def names(self) -> list[str]:
        names = self.fields.get("names") or []
        if isinstance(names, dict):
            names = [names.get(str(index)) for index in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"names in {self.path} is neither a list, nor a name for each number from 0.")
        return names

    @property
    def places(self) -> list[Path]:
        """The folders and photos of the validation set."""
        entries = self.fields.get("val") or self.fields.get("validation") or self.fields.get("valid")
        if not entries or isinstance(entries, dict):
            raise InputError(f"{self.path} has no val, which names the photos. Add it, or name their folder instead.")
        places = []
        for place in (self._find(str(entry)) for entry in (entries if isinstance(entries, list) else [entries])):
            listed = read_text(place).splitlines() if place.suffix.lower() == ".txt" else None
            places += [place] if listed is None else [place.parent / _slashed(one) for one in listed if one.strip()]
        return places

    def _find(self, entry: str) -> Path:
        """`path` is often of another machine or folder, and Roboflow starts each entry with a needless `..`."""
        here, root, entry = self.path.parent, _slashed(str(self.fields.get("path") or ".")), _slashed(entry)
        options = [here / root / entry, here / entry, here / Path(root).name / entry, here / entry.removeprefix("../")]
        if found := next(filter(Path.exists, options), None):
            return Path(os.path.normpath(found))
        raise InputError(
            f"{self.path} has its photos in {options[0]}, which does not exist. Correct path or val in it."
        )


def label_file(photo: Path) -> Path:
    """Ultralytics keeps it in a folder `labels` beside the photo's folder `images`, or else beside the photo."""
    before, images, after = photo.as_posix().rpartition("/images/")
    return Path(f"{before}/labels/{after}" if images else after).with_suffix(".txt")


def _slashed(path: str) -> str:
    return path.strip().replace("\\", "/")
