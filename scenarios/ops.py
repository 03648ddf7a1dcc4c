from compilecheck import Case, scenario
from compilecheck.worker.samples import operators


@scenario(variations=True, timeout=120)
def ops(device: str, op: str = "abs", dtype: str = "float32", sample: int = 0) -> Case:
    """The samples that torch tests its own operators with, varied in size, layout and values."""
    return operators.case(op, dtype, sample, device)
