"""What a lab's words say: a category of histology, a site, a jar.

A diagnosis gets a category only if every word of it is accounted for here. So a negation, a doubt,
a second diagnosis or an unknown word needs no rule of its own to end as `other`.
"""

import re
import unicodedata

from haustra.lesions import Histology, Segment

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
_UPPER_TRACT = r"\b(o?esophag|stomach|gastric|antr(um|al)|fundus|cardia|pylor|duoden|jejun)"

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
_NO_RESULT = re.compile(
    r"[\W_]*|#\w+[/\w]*[!?]?|n/?a|null|nan|none|tbc|tbd|to follow|in progress|not available|"
    r"((results?|report|histology) )?(pending|awaited)|awaiting( (results?|report|histology))?"
)


def categorise(text: str) -> Histology:
    words = _words(text)
    if words.count(" ") >= _MAX_WORDS:
        return Histology.OTHER
    fitting = (kind for kind, grammar in _GRAMMARS.items() if grammar.fullmatch(f"{words} "))
    return next(fitting, Histology.OTHER)


def is_result(text: str) -> bool:
    """False for what stands in a cell until the result comes."""
    return not _NO_RESULT.fullmatch(_words(text))


def same_words(one: str, other: str) -> bool:
    return _words(one) == _words(other)


def segments_named(site: str) -> set[Segment]:
    words = _words(site).replace("recto sigmoid", "rectosigmoid")
    words = words.replace("rectosigmoid", "rectum sigmoid")
    return {one for one, names in _SEGMENTS.items() if re.search(rf"\b({names})\b", words)}


def is_upper_tract(site: str) -> bool:
    return bool(re.search(_UPPER_TRACT, _words(site)))


def bare_label(text: str) -> str:
    """A jar's label or a lesion's number as it is compared: "Jar A" is "a", and "#01" is "1"."""
    lead = r"^((jar|pot|container|bottle|specimen|part|lesion|polyp)\b\W*)?(no\b\W*|#\s*)?"
    label = re.sub(lead, "", _folded(text)).strip(" .:()")
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", label)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _words(text: str) -> str:
    # A dash that leads to no word is kept, as "?" is: "carcinoma (-)" means that there is none.
    spaced = re.sub(r"[,.;:()_]|[-\u2010-\u2014](?= ?[^\W\d])", " ", _folded(text))
    return " ".join(spaced.split())
