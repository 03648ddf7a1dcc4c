"""Runs a script as a user would, with nothing of compilecheck's in its process."""

import os
import subprocess
import sys
from pathlib import Path


def run_plain(text, compiler=True):
    """All runs in one working folder share Inductor's cache."""
    Path("plain.py").write_text(text)
    variables = {
        "TORCHINDUCTOR_CACHE_DIR": str(Path("inductor").resolve()),
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",  # both only save time
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
        "TORCHDYNAMO_DISABLE": "0" if compiler else "1",
    }
    command = [sys.executable, "plain.py"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=600)
