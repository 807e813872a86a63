"""Files from the Hugging Face Hub, through its own client, cache and token."""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from trt_pipeline.errors import HostError, InputError, quoted
from trt_pipeline.export.locations import HubFile, stays_inside

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    """Some of a repository's files, all from one commit."""

    folder: Path
    files: list[Path]

    @property
    def commit(self) -> str:
        return self.folder.name


def fetch(file: HubFile, *, refresh: bool = False) -> Path:
    """The file in the hub's cache. `refresh` asks whether a branch has moved, if the hub can be reached."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with _explained(file):
        known = None if refresh else try_to_load_from_cache(file.repo, file.name, revision=file.revision)
        return Path(known if isinstance(known, str) else hf_hub_download(file.repo, file.name, revision=file.revision))


def pinned(file: HubFile, path: Path) -> HubFile:
    """`file` at the commit that its cached copy, at `path`, came from."""
    return replace(file, revision=path.parents[len(PurePosixPath(file.name).parts) - 1].name)


def snapshot(
    repo: str,
    revision: str | None,
    required: Sequence[str],
    checkpoints: Sequence[str],
    *,
    optional: Sequence[str] = (),
    refresh: bool,
) -> Snapshot:
    """Fetch the `required` files, the first of `checkpoints` that exists, and whatever matches `optional`."""
    folder = _download(HubFile(repo, "config.json", revision), required or ["config.json"], ask=refresh)
    at = HubFile(repo, "", folder.name)
    if missing := [name for name in required if not (folder / name).is_file()]:
        fetch(replace(at, name=missing[0]))  # knows why
    names = [*required, *_checkpoint(at, folder, checkpoints)]

    def extras() -> list[Path]:
        return sorted({path for pattern in optional for path in folder.glob(pattern)} - {folder / n for n in names})

    if refresh:
        fetch_optional(at, optional, lambda: bool(extras()))
    return Snapshot(folder, [*(folder / name for name in names), *extras()])


def fetch_optional(commit: HubFile, patterns: Sequence[str], can_go_on: Callable[[], bool]) -> None:
    """Without the hub, what the cache has will do if `can_go_on` says so."""
    try:
        if patterns:
            _download(commit, patterns)
    except InputError as error:
        if not can_go_on():
            raise InputError(f"the cache has no tokenizer or preprocessing for {commit.repo}, and {error}") from error
        _log.info("going on with the cached files of %s: %s", commit.repo, error)


def _checkpoint(commit: HubFile, folder: Path, candidates: Sequence[str]) -> list[str]:
    """The first of `candidates` that is there, with its shards if it is an index."""
    from huggingface_hub import constants

    failures = []
    for name in candidates:
        file = replace(commit, name=name)
        try:
            if not (folder / name).is_file():
                _download(file, [name], progress=True)
        except InputError as error:  # the cache may still have a later candidate
            failures.append(error)
        if (folder / name).is_file():
            return [name, *_shards(file, folder)] if name.endswith(".index.json") else [name]
    if not candidates:
        return []
    if constants.HF_HUB_OFFLINE:
        raise InputError(f"the weights of {commit.repo} are not in the hub's cache. Unset HF_HUB_OFFLINE.")
    advice = "If it has an ONNX file, name that under source.onnx as hf://owner/repo/file."
    raise failures[0] if failures else InputError(f"{commit.repo} has none of {quoted(candidates)}. {advice}")


def _shards(index: HubFile, folder: Path) -> list[str]:
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        shards = sorted(set(json.loads((folder / index.name).read_bytes())["weight_map"].values()))
        if all(map(stays_inside, shards)):
            for name in shards:
                fetch(replace(index, name=name))
            return shards
    raise InputError(f"{index} is not an index of the repository's weights. Try another revision.")


def _download(file: HubFile, patterns: Sequence[str], *, ask: bool = True, progress: bool = False) -> Path:
    """The folder of `file`'s revision. Unless `ask`, the hub is asked only if the cache does not have that."""
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *args: object, **kwargs: object) -> None:
            super().__init__(*args, **{**kwargs, "disable": True})  # type: ignore[no-untyped-call]

    def download(*, local: bool) -> Path:
        bar = None if progress and sys.stderr.isatty() else Silent
        return Path(
            snapshot_download(
                file.repo, revision=file.revision, allow_patterns=list(patterns), local_files_only=local, tqdm_class=bar
            )
        )

    with _explained(file):
        if not ask:
            with contextlib.suppress(errors.LocalEntryNotFoundError):
                return download(local=True)
        return download(local=False)


@contextlib.contextmanager
def _explained(file: HubFile) -> Iterator[None]:
    """One message for a failure, without the two warnings that the client gives for each of its retries."""
    from huggingface_hub import errors

    # The base of every error from the HTTP library, which differs between versions of the client.
    transport: type[Exception] = errors.HfHubHTTPError.__bases__[0]
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    except errors.HFValidationError as error:
        raise InputError(f'"{file.repo}" is not the name of a repository. Write owner/repo.') from error
    except errors.LocalEntryNotFoundError as error:
        raise _failure(file, error.__cause__ or "the hub cannot be reached") from error
    except errors.EntryNotFoundError as error:
        message = f'{file.repo} has no file "{file.name}". Check the name against the repository\'s list of files.'
        raise InputError(message) from error
    except errors.RevisionNotFoundError as error:
        revision = file.revision or "main"
        raise InputError(f'{file.repo} has no branch, tag or commit "{revision}". Check the revision.') from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"cannot download {file}: the repository does not exist, or is private or gated. "
            'Check its name, or get access and run "hf auth login".'
        ) from error
    except (transport, OSError, RuntimeError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise HostError(f"cannot save {file} ({error}). Set HF_HOME to a folder with room.") from error
        raise _failure(file, error) from error
    finally:
        logger.setLevel(level)


def _failure(file: HubFile, cause: object) -> InputError:
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if status == 404:  # a mirror may leave out the header that says what is missing
        return InputError(f"cannot download {file}: the hub answered 404. Check the repository and the file.")
    reason = f"the hub answered {status}" if status else str(cause).split("\n")[0].rstrip(".")
    return InputError(f"cannot download {file}: {reason}. Check the name, the network and HF_HUB_OFFLINE.")
