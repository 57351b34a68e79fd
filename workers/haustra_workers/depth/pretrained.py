"""Loading a transformers model from a folder, strictly and quietly."""

from pathlib import Path
from typing import Any

from transformers.utils import logging

from haustra.errors import ModelError

# DPT's first fusion layer has nothing to fuse, so its residual unit is never run or published.
_NEVER_RUN = "neck.fusion_stage.layers.0.residual_layer1."


def load_pretrained(kind: Any, folder: Path) -> Any:
    """An instance of a model class, in float32 and ready to infer. The folder's code never runs."""
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    try:
        model, report = kind.from_pretrained(
            folder,
            dtype="float32",
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    except Exception as error:  # Each of the files has its own parser, with its own errors.
        raise ModelError(
            f"The model in {folder} cannot be loaded ({error}). It needs a config.json of the "
            "right kind and an undamaged model.safetensors: fetch or copy it again."
        ) from error
    # transformers fills what is missing with random numbers, which would pass for a model.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(_NEVER_RUN)):
        raise ModelError(
            f"The weights in {folder} lack {len(missing)} of {type(model).__name__}'s tensors, "
            f"such as {missing[0]}. Choose a model that was trained for this task."
        )
    return model.eval()
