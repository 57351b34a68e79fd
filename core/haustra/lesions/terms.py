"""The fixed terms that describe a lesion. Each has a `label` to show."""

from enum import StrEnum


class Segment(StrEnum):
    TERMINAL_ILEUM = "terminal_ileum"
    CAECUM = "caecum"
    ASCENDING = "ascending"
    HEPATIC_FLEXURE = "hepatic_flexure"
    TRANSVERSE = "transverse"
    SPLENIC_FLEXURE = "splenic_flexure"
    DESCENDING = "descending"
    SIGMOID = "sigmoid"
    RECTUM = "rectum"

    @property
    def label(self) -> str:
        colon = self in (self.ASCENDING, self.TRANSVERSE, self.DESCENDING, self.SIGMOID)
        return self.replace("_", " ").capitalize() + (" colon" if colon else "")


class Paris(StrEnum):
    IP = "0-Ip"
    ISP = "0-Isp"
    IS = "0-Is"
    IIA = "0-IIa"
    IIB = "0-IIb"
    IIC = "0-IIc"
    IIA_IS = "0-IIa+Is"
    IIA_IIC = "0-IIa+IIc"
    IIC_IIA = "0-IIc+IIa"
    III = "0-III"

    @property
    def label(self) -> str:
        return self.value


class Histology(StrEnum):
    """Coarse, for filters and counts. Subtype and grade are in the lab's own words."""

    ADENOMA = "adenoma"
    SESSILE_SERRATED = "sessile_serrated"
    TRADITIONAL_SERRATED = "traditional_serrated"
    HYPERPLASTIC = "hyperplastic"
    CARCINOMA = "carcinoma"
    INFLAMMATORY = "inflammatory"
    NORMAL = "normal"
    OTHER = "other"

    @property
    def label(self) -> str:
        return _HISTOLOGY_LABELS.get(self, self.capitalize())


_HISTOLOGY_LABELS = {
    Histology.SESSILE_SERRATED: "Sessile serrated lesion",
    Histology.TRADITIONAL_SERRATED: "Traditional serrated adenoma",
    Histology.HYPERPLASTIC: "Hyperplastic polyp",
    Histology.INFLAMMATORY: "Inflammatory polyp",
    Histology.NORMAL: "Normal mucosa",
}
