"""What a lab's words say: a category of histology, a site, a jar.

A diagnosis gets a category only if every word of it is accounted for here. So a negation, a doubt,
a second diagnosis or an unknown word needs no rule of its own to end as `other`. The one negation
that is accounted for is a plain denial of dysplasia or malignancy after the diagnosis.
"""

import re
import unicodedata
from dataclasses import dataclass

from haustra.lesions import Histology, Segment
from haustra.lesions.types import MAX_TEXT

_SEGMENTS = {
    Segment.TERMINAL_ILEUM: "ileum|ileal",
    Segment.CAECUM: "ca?ecum|ca?ecal",
    Segment.ASCENDING: "ascending|ascendens",
    Segment.HEPATIC_FLEXURE: "hepatic flexure",
    Segment.TRANSVERSE: "transverse|transversum",
    Segment.SPLENIC_FLEXURE: "splenic flexure",
    Segment.DESCENDING: "descending|descendens",
    Segment.SIGMOID: "sigmoid|sigmoideum",
    Segment.RECTUM: "rectum|rectal",
}
_OTHER_NAMES = {
    "ti": {Segment.TERMINAL_ILEUM},
    "ileo ?ca?ecal|icv": {Segment.TERMINAL_ILEUM, Segment.CAECUM},
    "appendix|appendiceal|coecum": {Segment.CAECUM},
    "asc": {Segment.ASCENDING},
    "hepatic|right (colic )?flexure": {Segment.HEPATIC_FLEXURE},
    "trans colon": {Segment.TRANSVERSE},
    "splenic|left (colic )?flexure": {Segment.SPLENIC_FLEXURE},
    "desc": {Segment.DESCENDING},
    "sigma|sig colon": {Segment.SIGMOID},
    "recto ?sigmoid": {Segment.SIGMOID, Segment.RECTUM},
    "anus|anal|anorectal": {Segment.RECTUM},
}
_SITES = {names: {segment} for segment, names in _SEGMENTS.items()} | _OTHER_NAMES
# Labs divide the colon at different places, so the transverse colon is on both sides.
_MIDDLE = list(Segment).index(Segment.TRANSVERSE)
_SIDES = [
    ("right|rt", "r|proximal", set(list(Segment)[: _MIDDLE + 1])),
    ("left|lt", "l|distal", set(list(Segment)[_MIDDLE:])),
]
_OTHER_ORGAN = (
    r"\b(o?esophag|barrett|g[eo]j\b|stomach|gastri[ct]|antr(um|al)|fund(us|ic)|cardia|pylor|duoden|"
    r"jejun|liver|(gall ?)?bladder|pancrea|lung|bronch|skin|breast|prostat|cervi[cx]|"
    r"endometri(um|al))"
)
_UNTARGETED = r"\b(random|mapping|background|non ?targeted)\b"

_NEUTRAL = "|".join(
    [
        *_SEGMENTS.values(),
        "colon|colonic|colorectal|large (bowel|intestine)|polyps?|polypectomy|biopsy|biopsies",
        r"fragments? of|(completely|fully) (excised|resected)|\d+( \d)? ?[mc]m",
    ]
)
_DYSPLASIA = "(with )?((focal )?(low|high) grade (dysplasia|intraepithelial neoplasia)|lgd|hgd)"
_GRADE = "(well|moderately|poorly) differentiated"
_DIAGNOSES = {
    Histology.ADENOMA: (
        "(tubular |tubulo ?villous |villous )?adenomas?|adenomatous polyps?|ta|tva",
        f"{_DYSPLASIA}|(low|high) grade",
    ),
    Histology.SESSILE_SERRATED: (
        "sessile serrated (lesion|polyp|adenoma)s?(/(lesion|polyp|adenoma)s?)?|ssl|ssa/p|ssa|ssp",
        f"{_DYSPLASIA}|with dysplasia",
    ),
    Histology.TRADITIONAL_SERRATED: ("traditional serrated adenomas?|tsa", _DYSPLASIA),
    Histology.HYPERPLASTIC: ("hyperplastic", "(microvesicular|goblet cell rich)( type)?"),
    Histology.CARCINOMA: ("(adeno)?carcinoma", f"invasive|mucinous|{_GRADE}"),
    Histology.INFLAMMATORY: ("inflammatory (pseudo ?)?polyps?|pseudopolyps?", "benign"),
    Histology.NORMAL: ("normal|unremarkable", "mucosa"),
}
_GRAMMARS = {
    category: re.compile(f"(({_NEUTRAL}|{detail}) )*({name}) (({_NEUTRAL}|{detail}) )*")
    for category, (name, detail) in _DIAGNOSES.items()
}
_MAX_WORDS = 20

_DENIED = (
    r"((high[ -]grade |cytologic(al)? )?dysplasia|hgd|(invasive )?(malignancy|(adeno)?carcinoma))"
)
# Read with its punctuation: "Adenoma: no; carcinoma" denies no carcinoma.
_DENIAL = re.compile(
    rf"(?<![^ ,.;(])(negative for {_DENIED}( (or|and) {_DENIED}){{0,2}}|"
    rf"(without|(with |and |there is )?no) (evidence of )?{_DENIED}( n?or {_DENIED}){{0,2}}"
    r"( (is )?(seen|identified|present))?)(?= ?([,.;)]|$))"
)
_HIGH_GRADE = "high.grade( dysplasia)?|hgd"
_ALWAYS_DYSPLASTIC = Histology.ADENOMA, Histology.TRADITIONAL_SERRATED

_BLANK = re.compile(r"[\W_]*|#\w[/\w]*[!?]?|n[/ ]?a|null|nan|nil|none|unknown")
_STATUS = re.compile(
    r"\b(pending|await(ed|ing|s)?|waiting|outstanding|tb[acdf]|to follow|to come|deferred|lost|"
    r"missing|cancell?ed|discarded|unavailable|unreported|processing|in (progress|process|lab)|"
    r"under review|sent|received|requested|see|refer to|"
    r"no (results?|report|histology|specimens?|samples?|data)|"
    r"(not( yet)?( been)?|to be) (available|applicable|back|ready|done|known|taken|reported|"
    r"retrieved|recovered|collected|submitted|performed|authori[sz]ed|confirmed|reviewed))\b"
)
_AROUND_STATUS = re.compile(
    r"results?|reports?|histology|histo|(histo)?pathology|path|diagnosis|specimens?|samples?|tissue|"
    r"polyps?|biops(y|ies)|jar|pot|lab|laboratory|review|second|opinion|mdt|immunos?|ihc|"
    r"immunohistochemistry|special|stains?|levels|deeper|further|final|separate|attached|comments?|"
    r"notes?|above|below|addendum|resected|no|not|yet|still|is|was|has|been|and|but|for|from|to|in|"
    r"by|on|at|the|a|transit|please|available|[\W\d]+"
)
_LEADING_WAIT = re.compile(r"(await(ing)?|waiting|pending)( \w+){1,3}\.?")
_FINDING = re.compile(r"oma|plas|itis|malignan|cancer|tumo|serrated")


@dataclass(frozen=True)
class Site:
    """Where some words say that a specimen is from."""

    segments: set[Segment]
    """Those that it may be from. Empty if the words name none."""
    other_organ: bool

    @property
    def is_named(self) -> bool:
        return self.other_organ or bool(self.segments)

    def allows(self, segment: Segment | None) -> bool:
        if segment is None or not self.is_named:
            return True
        return not self.other_organ and segment in self.segments


def categorise(text: str) -> Histology:
    folded = " ".join(_folded(text).split())
    denials = list(_DENIAL.finditer(folded))
    rest = _DENIAL.sub("", folded)
    category = _plain_category(rest)
    if not denials:
        return category
    # A diagnosis that follows a denial may be one more item in its list.
    leads = _plain_category(folded[: denials[0].start()]) is category
    denied = " ".join(denial[0] for denial in denials)
    return category if leads and not _contradicts(denied, rest, category) else Histology.OTHER


def _plain_category(text: str) -> Histology:
    words = _words(text)
    if words.count(" ") >= _MAX_WORDS:
        return Histology.OTHER
    fitting = (kind for kind, grammar in _GRAMMARS.items() if grammar.fullmatch(f"{words} "))
    return next(fitting, Histology.OTHER)


def _contradicts(denied: str, rest: str, category: Histology) -> bool:
    if category is Histology.CARCINOMA:
        return True
    if "dysplasia" in re.sub(_HIGH_GRADE, "", denied):
        return category in _ALWAYS_DYSPLASTIC or bool(re.search("dysplasia|grade|[lh]gd", rest))
    return bool(re.search(_HIGH_GRADE, denied) and re.search(_HIGH_GRADE, rest))


def is_result(text: str) -> bool:
    """False for what stands in a cell until the result comes, or because none will."""
    if len(text) > MAX_TEXT:
        return True
    words = _words(text)
    waits = _LEADING_WAIT.fullmatch(_folded(text)) and not _FINDING.search(words)
    if waits or _BLANK.fullmatch(words):
        return False
    rest, statuses = _STATUS.subn(" ", words)
    return not (statuses and all(map(_AROUND_STATUS.fullmatch, rest.split())))


def same_words(one: str, other: str) -> bool:
    return _words(one) == _words(other)


def site_named(text: str) -> Site:
    words = _words(text)

    def says(names: str) -> bool:
        return bool(re.search(rf"\b({names})\b", words))

    exact = {one for names, segments in _SITES.items() if says(names) for one in segments}
    named = set(exact)
    for side, vaguer, segments in _SIDES:
        # Beside a segment, "left" or "distal" alone is a part of that segment.
        loosely = not exact and says(f"{side}|colon ({vaguer})")
        if loosely or (not exact & segments and says(f"({side}|{vaguer}) (hemi ?)?colon")):
            named |= segments
    return Site(named, bool(re.search(_OTHER_ORGAN, words)))


def is_untargeted(text: str) -> bool:
    """Whether the words speak of biopsies that were aimed at no lesion."""
    return bool(re.search(_UNTARGETED, _words(text)))


def bare_label(text: str) -> str:
    """A jar's label or a lesion's number as it is compared: "Jar A" is "a", and "#01" is "1"."""
    lead = r"^((jar|pot|container|bottle|specimen|part|lesion|polyp)\b\W*)?(no\b\W*|#\s*)?"
    label = re.sub(lead, "", _folded(text)).strip(" .:()")
    whole = re.fullmatch(r"(\d+)([.,]0+)?", label)
    return (whole[1].lstrip("0") or "0") if whole else label


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _words(text: str) -> str:
    # A dash that leads to no word is kept, as "?" is: "carcinoma (-)" means that there is none.
    spaced = re.sub(r"[,.;:()_]|[-\u2010-\u2014](?= ?[^\W\d])", " ", _folded(text))
    return " ".join(spaced.split())
