"""Asks the detectors of detect-secrets whether a piece of text is a secret.

Only `analyze_string` and the entropy are used. The library's own scan would send what it finds to the service that
issued it, to verify it. The library takes longer to import than a command takes to start, so it is loaded only for a
word that is none of the hashes, names and paths which a compiler prints all the time.
"""

import functools
import re
from typing import Any

_LEAST_BITS = 3.7  # for each character; nearly every random key of twenty characters has more
_UNBROKEN = re.compile(r"[A-Za-z0-9+/]{36,}|[A-Za-z0-9]{16,}")
# The cache keys of Inductor and Triton, SHA-256, and a symbol of C++.
_COMPILERS_OWN = re.compile(r"[a-z]?[a-z2-7]{51,52}|[A-Z2-7]{52}|[0-9a-f]{64}|[0-9A-F]{64}")
_SYMBOL = re.compile(r"_Z[A-Z\d]")
_PIECE = re.compile(r"(?:\d+x)+\d+|b?f(?:16|32|64)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_PATH = re.compile(r"(?:^|/)[a-z_-]{3,}/|/.*\.|\..*/")


def is_key(word: str) -> bool:
    """Whether a word is a secret by its form alone: as some service issues them, or just too random."""
    if _PATH.search(word):  # a folder is often named by a hash, but some addresses are secrets themselves
        is_address = word.startswith("//") and _looks_random(word.rpartition("/")[2])
        return is_address and _is_issued(f"https:{word}")
    if _SYMBOL.match(word) or not any(map(_looks_random, _UNBROKEN.findall(word))):
        return False
    return _is_issued(word) or _is_random(word)


def is_keyword(name: str, value: str) -> bool:
    """Whether the name says that the value is a secret."""
    return any(_keywords().analyze_string(f"{name} = {value!r}"))


def _looks_random(run: str) -> bool:
    if len(run) < 16 or run.isdigit() or run.startswith("0x") or any(map(_COMPILERS_OWN.fullmatch, run.split("/"))):
        return False
    if re.fullmatch(r"[0-9a-f]+", run):
        return len(run) >= 32
    pieces = _PIECE.findall(run)
    if run.islower() or run.isupper():
        return sum(map(str.isdigit, pieces)) >= (2 if len(run) >= 32 else 3)
    # A name in camel case falls into words, which are long and can be spoken.
    spoken = sum(len(piece) for piece in pieces if len(piece) > 2 and re.search("(?i)[aeiouy]", piece))
    return spoken < len(run) / 2 or len(run) < 2.5 * len(pieces)


@functools.lru_cache(maxsize=4096)
def _is_issued(word: str) -> bool:
    return any(any(detector.analyze_string(word)) for detector in _issuers())


def _is_random(word: str) -> bool:
    from detect_secrets.plugins.high_entropy_strings import Base64HighEntropyString, HexHighEntropyString

    is_hex = re.fullmatch(r"[0-9a-fA-F]+", word)
    detector = HexHighEntropyString() if is_hex else Base64HighEntropyString(_LEAST_BITS)
    return detector.calculate_shannon_entropy(word) > detector.entropy_limit


@functools.cache
def _issuers() -> list[Any]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    kinds = get_mapping_from_secret_type_to_class().values()
    return [kind() for kind in kinds if issubclass(kind, RegexBasedDetector)]


@functools.cache
def _keywords() -> Any:
    from detect_secrets.plugins.keyword import KeywordDetector

    return KeywordDetector(keyword_exclude="token")  # to a language model, a token is a piece of text
