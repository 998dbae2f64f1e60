"""Infer the role of a variable, table or column from its name; sort and format names.

Each `is_*_name` predicate matches a pattern against the entire result of `normalize_name`, so it
ignores case and separators. A leading `(.* )?` in a pattern allows any words before the keyword.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

SPLIT_ALIASES = {
    "train": "training|train|trn|tr",
    "validation": "validation|valid|val|dev",
    "test": "testing|test|tst|te|ts",
    "query": "query",
    "database": "database|retrieval|db",
}
DEFAULT_STEM = "data"  # the stem of a name that consists only of a split, such as `train`

_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_LABEL_NAME = re.compile(
    r"(.* )?((true|class|gt|gnd)? ?labels?|(ground ?)?truth|gt|gnd|class(es|id)?|targets?)"
    r"( (\d+|id|name|true|all|vec|vector|onehot|one hot))?"
    r"|((true|all|data) )?(y|labs?)( true| all)?"
)
_OUTCOME_NAME = re.compile(
    r"(.* )?(diagnosis|outcome|group|condition|(sub|cell|geno|pheno)?type|species|category"
    r"|categories|status|disease( state)?|cluster|response|treatment)"
)
_ID_NAME = re.compile(
    r"(.* )?(ids?|identifier|barcodes?|uuid|accession)|id [a-z]+|unnamed \d+|index( level 0)?|key"
    r"|(sample|patient|subject|participant|specimen|case|cell|row|file|obs|record|mouse|animal"
    r"|individual|person)s? ?(ids?|names?|no|nr|number|code)?|names?|idx|no|nr"
)
_TECHNICAL_METADATA_NAME = re.compile(
    r"(.* )?(batch|plate|lane|run|site|cent(er|re)|split|fold|replicate|date|timestamp"
    r"|notes?|comments?|set|subset|partition|is train(ing)?|is test)( (id|no|number))?"
)
_DEMOGRAPHIC_NAMES = ("sex", "gender", "age", "ethnicity", "race", "donor", "patient")
_FEATURE_ID_NAME = re.compile(
    r"(.* )?(gene|probe(set)?|feature|protein|peptide|metabolite|lipid|transcript|otu|asv|taxon"
    r"|taxa|mirna|mi rna|cpg|cp g|snp|variable|analyte|compound|marker|symbol)s?"
    r" ?(ids?|names?|symbols?)?|id ref"
)
_SAMPLE_SHEET_NAME = re.compile(
    r"(.* )?(meta ?(data)?|annotations?|pheno ?(data|types?)?|col ?data|covariates|design|obs)"
    r"|samples?( ?(info|sheet|table|data))?|data clinical.*|.*(clinical matrix|survival)"
)
_INDEX_NAME = re.compile(
    r"(.* )?(ids?|idxs?|inds?|index(es)?|indices|masks?|folds?|splits?|perms?|missing|observed"
    r"|present|indicators?)( .*)?"
)
_VARIABLE_NAME = re.compile(
    r"(.* )?(parameter|measure(ment)?|test|attribute|trait|taxa|item)( (name|id|code))?"
)
_VALUE_NAME = re.compile(
    r"(.* )?(val|values?|counts?|expression|intensity|abundance|concentration|level|result|amount)"
)
_VIEW_COLUMN_NAME = re.compile(
    r"(view|assay|omics?|modality|layer|block|data ?type)( (name|type))?"
)
_FEATURE_LIST_NAME = re.compile(
    r"(?i)(.*?)[\W_]*((feat(ure)?|col(umn)?|var|gene)[\W_]?names?|features|columns|genes)"
)


@lru_cache(maxsize=2**16)
def normalize_name(name: str) -> str:
    """Split `name` into lower-case tokens: `trueLabel_2` becomes `true label 2`."""
    return " ".join(_TOKEN.findall(name)).lower()


def is_label_name(name: str) -> bool:
    """Return whether `name` almost always denotes labels, as `y`, `gt` and `class` do."""
    return bool(_LABEL_NAME.fullmatch(normalize_name(name)))


def is_outcome_name(name: str) -> bool:
    """Return whether `name` ends in a term that often denotes labels, such as `diagnosis`."""
    return bool(_OUTCOME_NAME.fullmatch(normalize_name(name)))


def is_id_name(name: str) -> bool:
    """Return whether `name` denotes an identifier, as `id`, `barcode` and `patient_no` do."""
    return bool(_ID_NAME.fullmatch(normalize_name(name)))


def is_technical_metadata_name(name: str) -> bool:
    """Return whether `name` denotes how a sample was processed, as `batch` and `date` do."""
    return bool(_TECHNICAL_METADATA_NAME.fullmatch(normalize_name(name)))


def is_demographic_name(name: str) -> bool:
    """Return whether `name` describes a subject and is rarely the label, as `sex` and `age` do."""
    return normalize_name(name) in _DEMOGRAPHIC_NAMES


def is_feature_id_name(name: str) -> bool:
    """Return whether `name` denotes a column that lists features, as `gene_id` and `probe` do."""
    return bool(_FEATURE_ID_NAME.fullmatch(normalize_name(name)))


def is_sample_sheet_name(name: str) -> bool:
    """Return whether `name` denotes a table of sample metadata, as `sample_info` does."""
    return bool(_SAMPLE_SHEET_NAME.fullmatch(normalize_name(name)))


def is_index_name(name: str) -> bool:
    """Return whether `name` has a token that denotes an index, a mask or a split."""
    return bool(_INDEX_NAME.fullmatch(normalize_name(name)))


def is_variable_name(name: str) -> bool:
    """Return whether `name` denotes the variable column of a long table, as `parameter` does."""
    return bool(_VARIABLE_NAME.fullmatch(normalize_name(name)))


def is_value_name(name: str) -> bool:
    """Return whether `name` denotes the value column of a long table, as `intensity` does."""
    return bool(_VALUE_NAME.fullmatch(normalize_name(name)))


def is_view_column_name(name: str) -> bool:
    """Return whether `name` denotes the view column of a long table, as `assay` does."""
    return bool(_VIEW_COLUMN_NAME.fullmatch(normalize_name(name)))


def parse_split_name(name: str) -> tuple[str, str]:
    """Return the stem and the split of `name`: `fmriTrn` gives `("fmri", "train")`.

    An alias must be a separate token or follow a single initial letter, as in `Xtr`. The full
    name of a split may occur anywhere. If `name` contains no split, return `(name, "")`.
    """
    for split, aliases in SPLIT_ALIASES.items():
        token = rf"(?:(?<![A-Za-z])|(?<=^[A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{aliases})(?![a-z])"
        substring = rf"(?i:{split})"
        if match := re.search(token, name) or re.search(substring, name):
            prefix, suffix = name[: match.start()].rstrip("_.- "), name[match.end() :]
            return (prefix + suffix).strip("_.- ") or DEFAULT_STEM, split
    return name, ""


def parse_feature_list_name(name: str) -> str | None:
    """Return the view whose features a table called `name` lists, or None if it is no such list.

    For example, `rna_featnames` gives `"rna"`, and `features` gives `""`.
    """
    match = _FEATURE_LIST_NAME.fullmatch(name)
    return match[1] if match else None


def make_natural_sort_key(name: str) -> list[str | int]:
    """Return a case-insensitive sort key that orders `s2` before `s10`."""
    tokens = re.split(r"(\d+)", name)  # the numbers are at the odd indices
    return [int(token) if i % 2 else token.lower() for i, token in enumerate(tokens)]


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names` with a number appended to each duplicate: `a`, `a (2)`, `a (3)`."""
    names = list(names)
    if len(set(names)) == len(names):
        return names
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        unique_name = name
        while counts[unique_name]:
            counts[name] += 1
            unique_name = f"{name} ({counts[name]})"
        counts[unique_name] += 1
        unique_names.append(unique_name)
    return unique_names


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    """Format the first `max_count` of `names` for a message, with a count of the remainder."""
    names = list(names)
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return (", ".join(names[:max_count]) + remainder) or "nothing"
