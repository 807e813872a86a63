"""Files from the Hugging Face Hub, through its own client, cache and token."""

from __future__ import annotations

import errno
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from trt_pipeline.errors import HostError, InputError, quoted
from trt_pipeline.export.locations import HubFile, stays_inside
from trt_pipeline.export.memo import recall, remember


class NoSuchFile(InputError):
    """The repository is there, but the file is not in it."""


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
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    # The base of every error from the HTTP library, which differs between versions of the client.
    transport: type[Exception] = errors.HfHubHTTPError.__bases__[0]
    try:
        if not refresh and (known := try_to_load_from_cache(file.repo, file.name, revision=file.revision)):
            if isinstance(known, str):
                return Path(known)
            raise NoSuchFile(_no_such_file(file))
        with _without_retry_warnings():
            return Path(hf_hub_download(file.repo, file.name, revision=file.revision))
    except errors.HFValidationError as error:
        raise InputError(f'"{file.repo}" is not the name of a repository. Write owner/repo.') from error
    except errors.LocalEntryNotFoundError as error:
        raise _failure(file, error.__cause__ or "the hub cannot be reached") from error
    except errors.EntryNotFoundError as error:
        raise NoSuchFile(_no_such_file(file)) from error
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
    """Fetch the `required` files, the first of `checkpoints` that exists, and whichever `optional` ones do."""
    # Not every server says which files are absent in a way that the hub's cache keeps, so remember it here.
    question = ["snapshot", repo, revision, required, checkpoints, optional]
    known = recall(question)
    if known and _commit(HubFile(repo, known["names"][0], revision), refresh) == known["commit"]:
        commit, names = known["commit"], known["names"]
    else:
        first = HubFile(repo, (required or _checkpoint(HubFile(repo, "", revision), checkpoints))[0], revision)
        first = pinned(first, fetch(first, refresh=True))
        commit, names = first.revision, [*required, *_checkpoint(first, checkpoints)]
        names += [name for name in optional if _exists(replace(first, name=name))]
        if not _offline():
            remember(question, {"commit": commit, "names": names})
    files = [fetch(HubFile(repo, name, commit)) for name in names]
    return Snapshot(files[0].parents[names[0].count("/")], files)


def _checkpoint(sibling: HubFile, candidates: Sequence[str]) -> list[str]:
    """The first of `candidates` that is there, with its shards if it is an index."""
    for name in candidates:
        if not _exists(file := replace(sibling, name=name)):
            continue
        if not name.endswith(".index.json"):
            return [name]
        try:
            shards = sorted(set(json.loads(fetch(file).read_bytes())["weight_map"].values()))
            if all(map(stays_inside, shards)):
                return [name, *shards]
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise InputError(f"{file} is not an index of the repository's weights. Try another revision.")
    if candidates and _offline():
        raise InputError(f"the weights of {sibling.repo} are not in the hub's cache. Unset HF_HUB_OFFLINE.")
    if candidates:
        raise InputError(
            f"{sibling.repo} has none of {quoted(candidates)}. "
            "If it has an ONNX file, name that under source.onnx as hf://owner/repo/file."
        )
    return []


def _commit(file: HubFile, refresh: bool) -> str | None:
    """The commit that the file comes from, or `None` if there is no such file."""
    try:
        return pinned(file, fetch(file, refresh=refresh)).revision
    except NoSuchFile:
        return None


def _exists(file: HubFile) -> bool:
    from huggingface_hub import try_to_load_from_cache

    if _offline():
        return isinstance(try_to_load_from_cache(file.repo, file.name, revision=file.revision), str)
    return _commit(file, refresh=True) is not None


def _offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


@contextmanager
def _without_retry_warnings() -> Iterator[None]:
    """The client warns twice for each of its retries, and a failed download should be one message."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _no_such_file(file: HubFile) -> str:
    return f'{file.repo} has no file "{file.name}". Check the name against the repository\'s list of files.'


def _failure(file: HubFile, cause: object) -> InputError:
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if status == 404:  # a mirror may leave out the header that says what is missing
        return NoSuchFile(f"cannot download {file}: the hub answered 404. Check the repository and the file.")
    reason = f"the hub answered {status}" if status else str(cause).split("\n")[0].rstrip(".")
    return InputError(f"cannot download {file}: {reason}. Check the name, the network and HF_HUB_OFFLINE.")
