"""Pictures of stored frames. Small ones are kept on disk, and the folder may be emptied at will."""

from collections.abc import Callable
from io import BytesIO

import sqlalchemy as sa
from PIL import Image

from haustra.archive import Archive
from haustra.arrays import U8
from haustra.catalog import SERVING, Indexing, InstanceEntry
from haustra.features.blanking import blanked
from haustra.features.record import Features
from haustra.features.view import resize
from haustra.files import cache_path, write_cache
from haustra.schema import features, instances, series
from haustra.search.query import stored_query
from haustra.settlement import refuse_if_deadly
from haustra_dicom.aspect import pixel_aspect
from haustra_dicom.pixels import read_frames

THUMBNAIL_SIDE = 288
_THUMBNAIL_QUALITY = 70
_POOLED_FRAMES = 6


def pixels(archive: Archive, instance: InstanceEntry, number: int) -> U8:
    if instance.state in (Indexing.FAILED, Indexing.PENDING):
        with archive.database.read() as connection:
            refuse_if_deadly(connection, instance.id, [number])
    [rgb] = read_frames(archive.files.path(instance.sha256), [number])
    return rgb


def aspect(archive: Archive, instance: InstanceEntry) -> float:
    return pixel_aspect(archive.files.path(instance.sha256))


def tissue(archive: Archive, instance: InstanceEntry, number: int) -> U8:
    """The field of view's bounding box, with overlays blanked. The frame must be indexed."""
    with archive.database.read() as connection:
        field = stored_query(connection, instance.frame(number)).features.field
        pooled = sa.select(features).where(features.c.id.in_(_pooled(connection, instance)))
        others = [Features.from_row(row).field for row in connection.execute(pooled).mappings()]
    return blanked(pixels(archive, instance, number), field, others)


def thumbnail(archive: Archive, instance: InstanceEntry, number: int) -> bytes:
    """The whole frame as a small JPEG, in its true aspect."""
    return _kept(archive, instance, f"{number}-whole", 0, lambda: pixels(archive, instance, number))


def tissue_thumbnail(archive: Archive, instance: InstanceEntry, number: int) -> bytes:
    with archive.database.read() as connection:
        # A later frame of the exam, or a reindex, may find an overlay that was missed.
        state = sum(_pooled(connection, instance))
    return _kept(
        archive, instance, f"{number}-tissue", state, lambda: tissue(archive, instance, number)
    )


def _pooled(connection: sa.Connection, instance: InstanceEntry) -> list[int]:
    """The feature ids of the exam's first frames of the instance's size."""
    alike = (
        sa.select(instances.c.id)
        .join(series)
        .where(series.c.study_id == instance.exam_id)
        .where(instances.c.width == instance.width, instances.c.height == instance.height)
    )
    wanted = sa.select(features.c.id).where(
        features.c.instance_id.in_(alike), features.c.version_id == SERVING
    )
    wanted = wanted.order_by(*features.c["instance_id", "number"]).limit(_POOLED_FRAMES)
    return list(connection.scalars(wanted))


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
