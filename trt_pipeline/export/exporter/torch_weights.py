"""Loading a state dict into a model: all of it, and without running pickled code."""

from __future__ import annotations

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .job import ExportError, attempt

#: Where training scripts put the state dict in a checkpoint. An average of the weights is the better model.
_CHECKPOINT_KEYS = ("state_dict_ema", "model_ema", "ema", "state_dict", "model_state_dict", "model", "net")
#: What DistributedDataParallel, torch.compile and Lightning put before every name.
_WRAPPERS = re.compile(r"(?:module|_orig_mod|model)\.")
#: Before this, `weights_only` could be made to run code (CVE-2025-32434).
_FIRST_SAFE_TORCH = "2.6"


def load_weights(model: Any, path: Path) -> None:
    state, wanted = _state_dict(path), model.state_dict()
    while not state.keys() & wanted.keys() and all(map(_WRAPPERS.match, state)):
        state = {name.partition(".")[2]: tensor for name, tensor in state.items()}
    # A file stores tied weights once.
    given = {wanted[name].data_ptr() for name in state if name in wanted}
    missing = [
        name
        for name, tensor in wanted.items()
        if name not in state and tensor.data_ptr() not in given and not name.endswith("num_batches_tracked")
    ]
    unexpected = [name for name in state if name not in wanted]
    problems = [
        f'{len(names)} {what}, such as "{names[0]}"'
        for names, what in ((missing, "missing from the file"), (unexpected, "unknown to the model"))
        if names
    ]
    if problems:
        message = f"{path} does not fit the model. Weights: {'; '.join(problems)}. Check the model's kwargs."
        raise ExportError(message, "weights")
    with attempt(f"loading {path} into the model", "Check the model's kwargs.", "weights"):
        model.load_state_dict(state, strict=False)


def require_safe_torch() -> None:
    if torch.__version__ < _FIRST_SAFE_TORCH:
        raise ExportError(
            f"PyTorch {torch.__version__} cannot load a checkpoint without the risk of running its code. "
            f"Upgrade to {_FIRST_SAFE_TORCH} or later.",
            host=True,
        )


def _state_dict(path: Path) -> Mapping[str, Any]:
    with attempt(f"reading {path}", "Copy or save it again.", "weights"):
        checkpoint = _read(path)
    nested = [checkpoint.get(key) for key in _CHECKPOINT_KEYS] if isinstance(checkpoint, Mapping) else []
    for found in (*nested, checkpoint):
        if isinstance(found, Mapping) and found and all(map(torch.is_tensor, found.values())):
            return found
    raise ExportError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), ...).", "weights")


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    require_safe_torch()
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        culprit = re.search(r"GLOBAL (\S+)", str(error))
        what = f"a pickled {culprit[1]}" if culprit else "something other than tensors"
        raise ExportError(
            f"{path} holds {what}, and loading that could run code. "
            "Save the weights alone, with torch.save(model.state_dict(), ...) or as safetensors.",
            "weights",
        ) from error
