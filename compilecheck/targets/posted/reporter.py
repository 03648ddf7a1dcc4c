"""The reporter's torch, card and system, from the output of `collect_env` or from their own words."""

import re

_VERSION = r"v?(\d\.\d{1,2}(?:\.\d(?:\.dev\d{8}|a0|rc\d)?)?(?:\+[\w.]*\w)?)\b"
# The more telling come first. A version in a sentence is as often one that works.
_TORCH = [
    re.compile(pattern + _VERSION, re.IGNORECASE)
    for pattern in (
        r"PyTorch version(?: \(\w+\?\))?: *",
        r"\b(?:py)?torch(?:[ .]_*version_*)?[`*]* *(?::|==?|\|)[ `*'\"]*",
        r"(?m)^[-*• ]*(?:py)?torch +",
    )
]
_CARD = [re.compile(r"\bGPU 0: *(\S.*)"), re.compile(r"(?i)\b(?:GPUs?|GPU type|device|hardware)[`*]*:[ `*]*(\S.*)")]
# Each card gets the profile of its own generation, or of the one before.
_PROFILES = {
    "b200": r"\bG?B[123]00|\bGB10\b|RTX ?50[5-9]0|Blackwell",
    "h100": r"\bG?H(?:100|200|800|20)(?!\d)",
    "t4": r"\b(?:T4|V100S?|P100)\b|RTX ?20\d0|GTX|Quadro|TITAN",
    "a100": r"\b(?:A(?:100|800|10G?|16|30|40|\d[05]00)|L4|L40S?|L20)\b|RTX ?[3-6]\d\d0",
}
_OTHER_SYSTEMS = {
    "Windows": r"\bOS[`*]*:.*Windows(?!.*WSL)",
    "macOS": r"\bOS[`*]*:.*[Mm]ac ?OS",
    "ROCm": r"ROCM used to build PyTorch: \d|\+rocm\d",
}


def torch_version(text: str) -> str | None:
    return next((found[1] for pattern in _TORCH if (found := pattern.search(text))), None)


def card(text: str) -> str | None:
    named = (found[1].strip(" `*")[:60] for pattern in _CARD for found in pattern.finditer(text))
    return next((name for name in named if nearest_profile(name)), None)


def other_system(text: str) -> str | None:
    """What no machine of ours runs."""
    return next((name for name, pattern in _OTHER_SYSTEMS.items() if re.search(pattern, text)), None)


def nearest_profile(card: str | None) -> str | None:
    return next((name for name, pattern in _PROFILES.items() if re.search(pattern, card or "", re.IGNORECASE)), None)
