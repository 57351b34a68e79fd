"""Depth estimators, behind one contract. Importing this package does not load torch."""

from pathlib import Path

from haustra.errors import ModelError
from haustra_workers.depth.contract import DepthEstimator, Estimates
from haustra_workers.depth.hub import DINOV2, DPT, HubModel, model_folder

__all__ = ["DepthEstimator", "Estimates", "hub_model", "load_estimator"]


def load_estimator(model: str, models_dir: Path | None = None) -> DepthEstimator:
    """Load what the HAUSTRA_DEPTH_MODEL setting names, or raise ModelError.

    That is "haustra", "dpt", a file written by `haustra train`, or a Hugging Face depth model: its
    folder, or its name with an optional @revision.
    """
    if model == "haustra":
        from haustra_workers.depth import dinov2

        return dinov2.load(None, models_dir)
    if model.endswith(".safetensors"):
        from haustra_workers.depth.trained import load_trained

        return load_trained(Path(model).expanduser(), models_dir)
    published = hub_model(model)
    folder = model_folder(published, models_dir) if published else Path(model).expanduser()
    from haustra_workers.depth.huggingface import HuggingFaceEstimator

    return HuggingFaceEstimator(folder)


def hub_model(model: str) -> HubModel | None:
    """The published weights that a value of the setting needs, if it needs any."""
    if model in (named := {"haustra": DINOV2, "dpt": DPT}):
        return named[model]
    if model.endswith(".safetensors"):
        from haustra_workers.depth.weights import read_metadata

        return DINOV2 if read_metadata(Path(model).expanduser())["network"] == "haustra" else None
    if model and Path(model).expanduser().is_dir():
        return None
    name, _, revision = model.partition("@")
    if name.count("/") != 1 or name.startswith(("/", ".", "~")):
        raise ModelError(
            f"There is no depth model '{model}'. Give haustra, dpt, a .safetensors file from "
            "`haustra train`, a model's folder or a Hugging Face name such as Intel/dpt-large."
        )
    return HubModel(name, revision or "main")
