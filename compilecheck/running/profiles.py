"""GPU profiles: the facts about a card that Inductor and Triton read."""

import json
from pathlib import Path
from typing import Any

from compilecheck.errors import UsageError, suggest

DEFAULT = "h100"


def _card(name: str, capability: int, sms: int, threads: int, gib: int, l2_mib: int, shared_kib: int) -> dict[str, Any]:
    reserved = 1024 if capability >= 80 else 0  # of each SM's shared memory, by the driver
    return {
        "name": name,
        "major": capability // 10,
        "minor": capability % 10,
        "multi_processor_count": sms,
        "max_threads_per_multi_processor": threads,
        "regs_per_multiprocessor": 65536,
        "warp_size": 32,
        "total_memory": gib << 30,
        "L2_cache_size": l2_mib << 20,
        "shared_memory_per_block": 48 << 10,
        "shared_memory_per_block_optin": (shared_kib << 10) - reserved,
        "shared_memory_per_multiprocessor": shared_kib << 10,
    }


BUILT_IN = {
    "t4": _card("Tesla T4", 75, 40, 1024, 16, 4, 64),
    "a100": _card("NVIDIA A100-SXM4-80GB", 80, 108, 2048, 80, 40, 164),
    "h100": _card("NVIDIA H100 80GB HBM3", 90, 132, 2048, 80, 50, 228),
    "b200": _card("NVIDIA B200", 100, 148, 2048, 180, 126, 228),
}


def load(name: str) -> dict[str, Any]:
    """A built-in profile, or a file that `doctor --save-profile` wrote."""
    if name.lower() in BUILT_IN:
        return BUILT_IN[name.lower()]
    if not Path(name).is_file():
        raise UsageError(f"No GPU profile or file is called '{name}'. {suggest(name, BUILT_IN)}")
    try:
        card = json.loads(Path(name).read_bytes())
        wrong = [key for key, value in BUILT_IN[DEFAULT].items() if type(card.get(key)) is not type(value)]
    except (OSError, ValueError, AttributeError):
        wrong = ["JSON"]
    if wrong:
        raise UsageError(
            f"{name} is no GPU profile (no valid {wrong[0]}). Save one with: compilecheck doctor --save-profile FILE"
        )
    return card
