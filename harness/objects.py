"""DICOM objects made from rendered frames."""

from functools import cache
from io import BytesIO

import numpy as np
from pydicom import config, dcmread, uid

from haustra import synthetic
from haustra.features.image_files import encode_jpeg
from haustra_dicom.derived.imported_image import ImportedStudy, derived_uid, wrap_picture


@cache
def rendered(site, visit=0, size=192):
    """A site's RGB frame. Each visit sees it from a slightly different place."""
    seed = synthetic.FIRST_HELD_OUT_SEED + 700_000 + site
    scene = synthetic.polyp_scene(seed)
    if visit:
        scene = synthetic.revisit(scene, visit, shift=0.03, degrees=2)
    return synthetic.render(scene, synthetic.clean_look(seed), size).rgb


def image(picture=0, exam="exam", number=1, **elements):
    """A JPEG VL Endoscopic Image of a site's number, an RGB array or a picture file's bytes.

    `exam` is any name, from which the study's UID follows. Its elements may break the standard.
    """
    picture = rendered(picture) if isinstance(picture, int) else picture
    data = picture if isinstance(picture, bytes) else encode_jpeg(picture)
    dataset = dcmread(BytesIO(wrap_picture(data, ImportedStudy(derived_uid(exam)), number)))
    with config.disable_value_validation():
        for keyword, value in elements.items():
            dataset.pop(keyword, None)
            if value is not None:
                setattr(dataset, keyword, value)
    return dataset


def multi_frame(frames, exam="exam", **elements):
    """An uncompressed true-colour Secondary Capture of RGB frames."""
    storage = uid.MultiFrameTrueColorSecondaryCaptureImageStorage
    dataset = image(frames[0], exam, SOPClassUID=storage, **elements)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    del dataset.PixelData
    dataset.set_pixel_data(np.stack(frames), "RGB", 8, generate_instance_uid=False)
    return dataset


def encoded(dataset):
    file = BytesIO()
    with config.disable_value_validation():
        for keyword in "SOPClassUID", "SOPInstanceUID":
            if dataset.get(keyword):
                setattr(dataset.file_meta, f"MediaStorage{keyword}", dataset.get(keyword))
        dataset.save_as(file)
    return file.getvalue()


def saved(folder, *datasets):
    """The data sets' files, each with a new name in the folder."""
    folder.mkdir(exist_ok=True, parents=True)
    paths = []
    for dataset in datasets:
        paths.append(folder / f"{len(list(folder.iterdir())):05}.dcm")
        paths[-1].write_bytes(encoded(dataset))
    return paths
