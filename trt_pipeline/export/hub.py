"""Files from the Hugging Face Hub, through its own client, cache and token."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path, PurePosixPath

from trt_pipeline.errors import InputError
from trt_pipeline.export.locations import HubFile


class NoSuchFile(InputError):
    """The repository is there, but the file is not in it."""


def fetch(file: HubFile, *, refresh: bool = False) -> Path:
    """The file in the hub's cache. `refresh` asks whether a branch has moved, if the hub can be reached."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        if not refresh and (known := try_to_load_from_cache(file.repo, file.name, revision=file.revision)):
            if isinstance(known, str):
                return Path(known)
            raise NoSuchFile(_no_such_file(file))
        return Path(hf_hub_download(file.repo, file.name, revision=file.revision))
    except errors.HFValidationError as error:
        raise InputError(f'"{file.repo}" is not the name of a repository. Write owner/repo.') from error
    except errors.LocalEntryNotFoundError as error:
        raise InputError(_unreachable(file, error.__cause__ or "the hub cannot be reached")) from error
    except errors.EntryNotFoundError as error:
        raise NoSuchFile(_no_such_file(file)) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f'{file.repo} has no branch, tag or commit "{file.revision}".') from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"cannot download {file}: the repository does not exist, or is private or gated. "
            'Check its name, or get access and run "hf auth login".'
        ) from error
    except errors.HfHubHTTPError as error:
        raise InputError(_unreachable(file, error)) from error


def pinned(file: HubFile, path: Path) -> HubFile:
    """`file` at the commit that its cached copy, at `path`, came from."""
    return replace(file, revision=path.parents[len(PurePosixPath(file.name).parts) - 1].name)


def _no_such_file(file: HubFile) -> str:
    return f'{file.repo} has no file "{file.name}". Check the name against the repository\'s list of files.'


def _unreachable(file: HubFile, cause: object) -> str:
    response = getattr(cause, "response", None)
    reason = f"the hub answered {response.status_code}" if response is not None else str(cause).split("\n")[0]
    return f"cannot download {file}: {reason.rstrip('.')}. Check the name, the network and HF_HUB_OFFLINE."
