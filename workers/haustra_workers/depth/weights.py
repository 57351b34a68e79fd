"""The file that `haustra train` writes: one network's tensors, and what they are for."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from haustra.errors import ModelError

NETWORKS = ("haustra", "pix2pix", "densenet")


def read_metadata(path: Path) -> dict[str, str]:
    """Its "network" is one of NETWORKS, and its "size" the side of the views it was trained on."""
    try:
        with safe_open(path, "np") as file:
            metadata: dict[str, str] = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise ModelError(f"The weights in {path} cannot be read ({error}).") from error
    if metadata.get("network") not in NETWORKS:
        raise ModelError(
            f"{path} was not written by `haustra train`. For a Hugging Face model, give its folder."
        )
    return metadata


def view_size(path: Path) -> int:
    if not (size := read_metadata(path).get("size", "")).isdecimal():
        raise ModelError(f"The weights in {path} name no size of view: train it again.")
    return int(size)
