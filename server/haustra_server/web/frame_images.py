"""Pictures of stored frames. Small ones are kept on disk, and the folder may be emptied at will."""

import zlib
from collections.abc import Callable
from io import BytesIO

import numpy as np
from PIL import Image

from haustra.archive import Archive
from haustra.arrays import U8, Bools
from haustra.catalog.lookup import FrameKey, Indexing, InstanceEntry
from haustra.cleaning.scheduling import wait_for
from haustra.errors import ForbiddenError
from haustra.features.masks import resize_mask
from haustra.features.record import Features
from haustra.features.view import SIZE, FieldOfView, resize
from haustra.file_store import cache_path, write_cache
from haustra.jobs.completion import refuse_crashing_frames
from haustra.search.query import stored_query
from haustra_dicom.pixels.aspect import pixel_aspect
from haustra_dicom.pixels.frames import read_frames

THUMBNAIL_SIDE = 288
_THUMBNAIL_QUALITY = 70


def pixels(archive: Archive, instance: InstanceEntry, number: int) -> U8:
    if instance.state in (Indexing.FAILED, Indexing.PENDING):
        with archive.database.read() as connection:
            refuse_crashing_frames(connection, instance.id, [number])
    [rgb] = read_frames(archive.files.path(instance.sha256), [number])
    return rgb


def aspect(archive: Archive, instance: InstanceEntry) -> float:
    return pixel_aspect(archive.files.path(instance.sha256))


def cleaned(archive: Archive, instance: InstanceEntry, number: int) -> U8:
    """The whole frame as another patient's: black but for its tissue, less any writing."""
    shown, _ = _shown(archive, instance, number, with_study=True)
    return pixels(archive, instance, number) * shown[..., None]


def tissue(archive: Archive, instance: InstanceEntry, number: int) -> U8:
    """The field of view's bounding box of `cleaned`. It is refused if nothing is left."""
    shown, field = _shown(archive, instance, number, with_study=True)
    _require_any(shown)
    return _tissue(pixels(archive, instance, number), shown, field)


def depth(archive: Archive, instance: InstanceEntry, number: int) -> U8:
    """The stored square map over the field's box, with 0 where there is no tissue."""
    features = _features(archive, instance, number)
    depth_map: U8 = features.depth_map * resize_mask(features.field.mask, SIZE, SIZE)
    return depth_map


def tissue_depth(archive: Archive, instance: InstanceEntry, number: int) -> U8:
    """The square depth map, with 0 wherever `tissue` has anything blanked.

    Depth was estimated from the frame as it came, so writing or a face can show in its relief.
    """
    shown, field = _shown(archive, instance, number, with_study=True)
    _require_any(shown)
    blanked = ~(shown[field.window] & field.mask)
    is_clear = resize(blanked.view(np.uint8) * np.uint8(255), SIZE, SIZE) == 0
    depth_map: U8 = _features(archive, instance, number).depth_map * is_clear
    return depth_map


def thumbnail(archive: Archive, instance: InstanceEntry, number: int) -> bytes:
    """The whole frame as a small JPEG, in its true aspect."""
    return _kept(archive, instance, f"{number}-whole", 0, lambda: pixels(archive, instance, number))


def field_thumbnail(archive: Archive, instance: InstanceEntry, number: int) -> bytes:
    """The field of view's bounding box, with nothing blanked."""
    window = _features(archive, instance, number).field.window
    return _kept(
        archive,
        instance,
        f"{number}-field",
        zlib.crc32(repr(window).encode()),
        lambda: pixels(archive, instance, number)[window],
    )


def tissue_thumbnail(archive: Archive, instance: InstanceEntry, number: int) -> bytes:
    """A small `tissue`. It does not wait for the rest of its study, so a panel is soon whole."""
    shown, field = _shown(archive, instance, number, with_study=False)
    _require_any(shown)
    return _kept(
        archive,
        instance,
        f"{number}-tissue",
        # A later frame may show an overlay that was missed, and the picture is then drawn again.
        zlib.crc32(np.packbits(shown[field.window]).tobytes()),
        lambda: _tissue(pixels(archive, instance, number), shown, field),
    )


def _features(archive: Archive, instance: InstanceEntry, number: int) -> Features:
    with archive.database.read() as connection:
        return stored_query(connection, instance.frame(number)).features


def _shown(
    archive: Archive, instance: InstanceEntry, number: int, *, with_study: bool
) -> tuple[Bools, FieldOfView]:
    """Which of the frame's pixels may be shown, and its field of view. It must be indexed."""
    features = _features(archive, instance, number)
    pooled = wait_for(archive, FrameKey(instance.id, number), with_study=with_study)
    return pooled.shown(features.height, features.width), features.field


def _require_any(shown: Bools) -> None:
    if not shown.any():
        raise ForbiddenError("This frame cannot be shown without what may identify its patient")


def _tissue(rgb: U8, shown: Bools, field: FieldOfView) -> U8:
    return rgb[field.window] * shown[field.window][..., None]


def _kept(
    archive: Archive, instance: InstanceEntry, name: str, state: int, draw: Callable[[], U8]
) -> bytes:
    """The named thumbnail as drawn in this state, which replaces those of other states."""
    path = cache_path(archive.files.path(instance.sha256), f"{name}-{state}.jpg")
    assert path
    try:
        return path.read_bytes()
    except FileNotFoundError:
        jpeg = _small_jpeg(draw(), aspect(archive, instance))
    for superseded in path.parent.glob(f"{instance.sha256}-{name}-*.jpg"):
        superseded.unlink(missing_ok=True)
    write_cache(path, jpeg)
    return jpeg


def _small_jpeg(rgb: U8, stretch: float) -> bytes:
    size = rgb.shape[1] * stretch, rgb.shape[0]
    scale = min(1, THUMBNAIL_SIDE / max(size))
    small = resize(rgb, *(max(1, round(side * scale)) for side in size))
    Image.fromarray(small).save(
        file := BytesIO(), "JPEG", quality=_THUMBNAIL_QUALITY, optimize=True
    )
    return file.getvalue()
