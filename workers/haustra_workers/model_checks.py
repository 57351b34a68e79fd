"""Whether this machine can run the archive's models, and on what."""

from collections.abc import Iterator

from haustra.jobs.feature_versions import Version
from haustra.ops.doctor_checks import CheckResult, fault, note, ok
from haustra.settings import Settings
from haustra_workers.depth.dinov2 import has_cuda_driver
from haustra_workers.indexing.models import load_and_try
from haustra_workers.indexing.pipeline import fingerprint


def check_model(settings: Settings, version: Version) -> Iterator[CheckResult]:
    estimator = load_and_try(version.model, settings)
    if version.accepts(fingerprint(estimator)):
        yield ok(f"{version.model} ({version.state}) runs on the {estimator.device.upper()}")
    else:
        yield fault(
            f"{version.model} is not the model that made the archive's features. Restore it, or "
            "run `haustra reindex`"
        )


def check_gpu() -> Iterator[CheckResult]:
    if not has_cuda_driver():
        yield ok("There is no NVIDIA driver, so workers use the CPU")
        return
    import torch

    if torch.cuda.is_available():
        yield ok(f"Workers use {torch.cuda.get_device_name()}")
    elif torch.version.cuda is None:
        yield note("There is an NVIDIA driver, but torch is a CPU build. Install its CUDA build")
    else:
        yield note(
            f"torch, built for CUDA {torch.version.cuda}, finds no GPU, so workers use the CPU. "
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        )
