"""Where published weights lie on this machine, and how they get there."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from haustra.errors import ModelError

_SETTINGS = "config.json", "preprocessor_config.json"
# Nothing here can hold code: pickled weights and a repository's Python files are never fetched.
FILES = [*_SETTINGS, "model*.safetensors*"]


@dataclass(frozen=True)
class HubModel:
    """A model on the Hugging Face Hub."""

    name: str
    revision: str = "main"

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}"


DINOV2 = HubModel("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")
DPT = HubModel("Intel/dpt-large", "bc15f29aa3a80d532f2ed650b5e16ac48d8958f9")
RESNET = HubModel("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19")


def model_folder(model: HubModel, models_dir: Path | None) -> Path:
    """The folder of a model's files, in `models_dir` or else in the Hugging Face cache.

    The network is used only if the files are not there yet, so a branch that has moved since
    never changes the weights behind a running index.
    """
    try:
        validate_repo_id(model.name)
        if models_dir is None:
            return _cached(model) or _download(model, None)
        folder = models_dir / str(model).replace("/", "--")
        if not folder.is_dir():
            _install(model, folder)
        elif not _is_whole(folder):
            _download(model, folder)
        return folder
    except ModelError:
        raise
    except Exception as error:  # The Hub's client lets its HTTP library's own errors through.
        raise ModelError(
            f"{model} is not in {models_dir or 'the Hugging Face cache'} and cannot be fetched "
            f"({error}). Check its name. If this machine has no internet, run `haustra models "
            "fetch FOLDER` on one that has, copy the folder here and set HAUSTRA_MODELS_DIR to it."
        ) from error


def model_files(folder: Path) -> list[Path]:
    """The files that decide what the model in a folder computes."""
    return sorted(file for pattern in FILES for file in folder.glob(pattern))


def fingerprint_of(files: Iterable[Path]) -> str:
    """32 hex digits that depend on the files' contents and order alone."""
    whole = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            whole.update(hashlib.file_digest(stream, "sha256").digest())
    return whole.hexdigest()[:32]


def _install(model: HubModel, folder: Path) -> None:
    """Fill `folder` all at once, with plain files: the cache's links do not survive a USB stick."""
    partial = folder.with_name(f"{folder.name}.partial")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(".lock")):
        if folder.is_dir():
            return
        if cached := _cached(model):
            partial.mkdir(exist_ok=True)
            for file in model_files(cached):
                shutil.copyfile(file, partial / file.name)
        else:
            _download(model, partial)
        partial.rename(folder)


def _cached(model: HubModel) -> Path | None:
    """Its folder in the cache, if that has one. Another program may have fetched only a part."""
    try:
        found = snapshot_download(
            model.name, revision=model.revision, allow_patterns=FILES, local_files_only=True
        )
    except LocalEntryNotFoundError:
        return None
    folder = Path(found)
    # The folder's name is its commit, so what is added belongs with what is there.
    return folder if _is_whole(folder) else _download(HubModel(model.name, folder.name), None)


def _download(model: HubModel, target: Path | None) -> Path:
    found = snapshot_download(
        model.name, revision=model.revision, allow_patterns=FILES, local_dir=target
    )
    if not any(Path(found).glob("model*.safetensors")):
        raise ModelError(f"{model} has no model.safetensors, the only form of weights we load.")
    return Path(found)


def _is_whole(folder: Path) -> bool:
    weights = {"model.safetensors"}
    if (index := folder / "model.safetensors.index.json").exists():
        weights = set(json.loads(index.read_bytes())["weight_map"].values())
    return all((folder / name).exists() for name in (*_SETTINGS, *weights))
