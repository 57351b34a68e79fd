"""The estimators that a worker holds: one for each feature version with work to do."""

import logging
import time

import numpy as np

from haustra.archive import Archive
from haustra.errors import ModelError
from haustra.jobs import feature_versions
from haustra.jobs.feature_versions import Version, VersionState
from haustra.settings import Settings
from haustra_workers.cleaning.cleaner import networks
from haustra_workers.depth import DepthEstimator, load_estimator
from haustra_workers.indexing.pipeline import complete, fingerprint, prepare

log = logging.getLogger(__name__)

_RETRY_SECONDS = 30


class Models:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._failures: dict[tuple[int, str], tuple[float, str]] = {}
        """When and why each version's model last failed to load."""
        self._up_to_date: set[int] = set()
        """Versions that need no reindex, or whose reindex this worker has started."""
        self.loaded: dict[int, DepthEstimator] = {}
        """By version id."""
        self.errors: dict[VersionState, str] = {}
        """Why the model of the version in each state cannot be loaded."""

    def follow(self, current: list[Version]) -> None:
        """Load the models that are needed now, and let go of the others."""
        wanted = [version for version in current if version.state is not VersionState.PAUSED]
        self.loaded = {v.id: self.loaded[v.id] for v in wanted if v.id in self.loaded}
        for version in wanted:
            key = version.id, version.model
            failed_at, _ = self._failures.get(key, (-np.inf, ""))
            if version.id in self.loaded or time.monotonic() - failed_at < _RETRY_SECONDS:
                continue
            try:
                self.loaded[version.id] = self._load(version)
            except ModelError as error:
                log.error("Frames wait for the depth model. %s", error)
                self._failures[key] = time.monotonic(), str(error)
        self.errors = {
            v.state: self._failures[v.id, v.model][1] for v in wanted if v.id not in self.loaded
        }
        if len(current) == 1 and current[0].id in self.loaded.keys() - self._up_to_date:
            self._reindex_if_outdated(current[0])

    def _reindex_if_outdated(self, serving: Version) -> None:
        """After an upgrade of the feature code, have all frames measured again."""
        ours = fingerprint(self.loaded[serving.id])
        if serving.fingerprint not in (None, ours):
            feature_versions.start(self._archive.database, serving.model, ours)
            log.info("Stored frames are being measured again, behind live work")
        self._up_to_date.add(serving.id)

    def _load(self, version: Version) -> DepthEstimator:
        for estimator in self.loaded.values():
            if fingerprint(estimator) == version.fingerprint:
                return estimator
        estimator = load_and_try(version.model, self._archive.settings)
        feature_versions.bind(self._archive.database, version, fingerprint(estimator))
        log.info("Loaded the depth model %r on %s", version.model, estimator.device)
        return estimator


def load_and_try(model: str, settings: Settings) -> DepthEstimator:
    """A first pass shows that the model runs, and compiles what it needs, before any real frame."""
    estimator = load_estimator(model, settings.models_dir)
    networks(settings.models_dir)  # No frame is indexed or shown without the cleaner's.
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    complete([prepare(noise, estimator)], estimator)
    return estimator
