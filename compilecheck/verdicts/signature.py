"""Reduces an error to what stays the same across versions, machines and sizes, and names it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from compilecheck import stages
from compilecheck.frames import Frame, user_frame
from compilecheck.logs import parse

_WRAPPERS = {
    "BackendCompilerFailed",
    "InductorError",
    "InternalTorchDynamoError",
    "LoweringException",
    "SubprocException",
}
_INNER = re.compile(r"(?:backend='[^']*' raised:\s*)?((?:\w+\.)*[A-Z]\w*):[ ]?(.*)", re.DOTALL)
_FAKE_CALL = re.compile(
    r"(?:with fake tensors|Failed running) ?:? ?call_\w+ (.{1,200}?)\(\*.*?(?:: got |\):\n)(.*)", re.DOTALL
)
_REPR = re.compile(r"""^\w+\((["'])(.*?)(?:\1\))?$""")
_APPENDED = re.compile(r"\nException raised from |(?:^|\n) *target: ")  # a C++ stack, or a lowering's dump of its IR
_CPP_STACK = r"\nException raised from "  # as Dynamo quotes it, on the line of the message
_DIAGNOSTIC = re.compile(r"\b(?:fatal )?error(?: C\d+)?: (.*)")
# Frames that only pass an error on.
_PLUMBING = re.compile(r"eval_frame|_dynamo/exc\.py|_dynamo/external_utils|virtualized|ops_handler|fx/interpreter")
_VOLATILE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[‘’`\"]|\ufffd+", "'"),
        (r"(?:[A-Za-z]:)?(?:[\\/][\w.@+~-]+){2,}", "<path>"),
        (r"\b0x[0-9a-fA-F]+|\b[a-z0-9]{32,}\b", "<id>"),
        (r"\b(?:triton|cpp)_\w*fused\w*", "<kernel>"),
        (r"(truth value of Relational|data-dependent expression|specialized integer from)\b.*", r"\1"),
        (r"\b(?:arg\d+_\d+|(?:buf|op|primals_|tangents_)\d+)\b", "<buffer>"),
        (r"\b(?:s|u|ks|zf|zuf|x|r|i|d|q|z|tmp)\d+(?:_\d*)?\b", "<n>"),
        (r"(?<=[a-z])_\d+\b", ""),
        (r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[+-]?\d+)?\b", "<n>"),
        (r"<n>(?:[ ,*+/-]+<n>)+,?|<n>,(?=\))", "<n>"),
        (r"(expected size <n>==<n>, stride <n>==<n> at dim=<n>(?:; )?)+", "wrong sizes or strides"),
        (r"\s+", " "),
    )
]


@dataclass(frozen=True)
class Signature:
    """One failure. Two are the same failure when their ids are equal."""

    id: str
    kind: str
    exception: str
    message: str
    stage: str
    direction: str | None = None
    place: str = ""  # "module:function" of the frame that raised
    operator: str = ""
    user_frame: Frame | None = None
    in_compiler: bool = True

    @property
    def is_compile_error(self) -> bool:
        return self.kind == "exception" and self.stage in stages.COMPILE_STAGES


def normalise(text: str) -> str:
    text = text[:1000]
    for pattern, replacement in _VOLATILE:
        text = pattern.sub(replacement, text)
    return text.strip()[:240]


def make_id(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:8]


CORRUPTION = make_id("signal", "heap corruption")  # glibc's words and the stack differ from run to run


def of_error(error: parse.Error) -> Signature:
    """The id must be the same in a trial and in a log, and in every release of ours, because baselines hold it.

    So it is made only from what a pasted traceback shows, and from nothing that changes with the size or the machine.
    """
    if error.is_signal:
        return of_signal(error.exception, error.frames, "\n".join(error.message))
    outer, error = error, _real_error(error)
    exception, text = _unwrap(error.exception, "\n".join(error.message))
    frames = error.frames
    stage = stages.stage_of(frames)
    raiser = next((f for f in reversed(frames) if f.is_compiler and not _PLUMBING.search(f.module)), None)
    in_compiler = raiser is not None or error.exception.startswith(("torch._", "triton."))
    message = _first_line(text)
    found = re.search(r"^\s*(?:target|Error in op): (?:torch\.ops\.)?(\S+)", text, re.MULTILINE)
    operator = found[1] if found else ""
    if exception == "CppCompileError":
        stage, raiser = "cpp_compile", None
        message = found[1] if (found := _DIAGNOSTIC.search(text)) else message
    elif exception == "CompilationError":
        stage, raiser, message = "triton_compile", None, _triton_message(text, error.cause)
    elif found := _FAKE_CALL.search(text):
        stage, raiser, message = "dynamo", None, _REPR.sub(r"\2", _first_line(found[2]))
        operator = normalise(found[1])
    elif raiser is None:  # torch has cut its own frames, so only the exception tells the stage
        if "LoweringException" in "".join(error.message[:2]):
            stage = "inductor_lowering"
        elif error.exception.startswith("torch._dynamo"):
            stage = "dynamo"
    elif stage == "runtime" and any(frame.is_generated for frame in frames):
        raiser = None  # the wrappers around generated code change with every release
    last = raiser or (None if in_compiler or not frames else frames[-1])
    place = f"{raiser.module}:{raiser.function}" if raiser else ""
    # With no words of its own, an error is known by the line that raised it.
    wordless = last.source if last and not has_words(message) else ""
    everything = [*outer.frames, *frames]
    return Signature(
        id=make_id(exception, normalise(message), place, operator, re.sub(r"\s+", "", wordless)),
        kind="exception",
        exception=exception,
        message=message.partition(_CPP_STACK)[0][:500] or _whole(text) or wordless,
        stage=stage,
        direction=stages.direction_of(everything) if any(f.is_users for f in everything) else None,
        place=place,
        operator=operator,
        user_frame=user_frame([*everything, *error.user_frames, *outer.user_frames]),
        in_compiler=in_compiler,
    )


def of_signal(name: str, frames: Sequence[Frame], output: str) -> Signature:
    heap = parse.HEAP.search(output)
    stage = stages.stage_of(frames)
    raiser = next((f for f in reversed(frames) if f.is_compiler), None) if stage != "runtime" else None
    place = f"{raiser.module}:{raiser.function}" if raiser else ""
    return Signature(
        id=CORRUPTION if heap else make_id("signal", name, stage, place),
        kind="signal",
        exception=name,
        message=f"heap corruption: {heap[0]}" if heap else f"the process was killed by {name}",
        stage="runtime" if heap else stage,
        direction=stages.direction_of(frames) if frames else None,
        place=place,
        user_frame=user_frame(frames),
        in_compiler=any(frame.is_compiler for frame in frames) or not frames or bool(heap),
    )


def _real_error(error: parse.Error) -> parse.Error:
    """The last of a chain that came from the compiler: later ones only report it."""

    def from_compiler(each: parse.Error) -> bool:
        return each.exception.startswith("torch._") or any(frame.is_compiler for frame in each.frames)

    while error.cause and from_compiler(error.cause):
        inner = _unwrap(error.exception, "\n".join(error.message))[0]
        cause = _unwrap(error.cause.exception, "\n".join(error.cause.message))[0]
        only_wraps = inner == cause and error.exception.rpartition(".")[2] in _WRAPPERS
        if from_compiler(error) and not only_wraps:
            break
        error = error.cause
    return error


def _unwrap(exception: str, text: str) -> tuple[str, str]:
    name = exception.rpartition(".")[2]
    while name in _WRAPPERS and (found := _INNER.match(text.lstrip())):
        name, text = found[1].rpartition(".")[2], found[2]
    return name, text.partition("Set TORCHDYNAMO_VERBOSE=1")[0]  # or it would stand for a message that is empty


def has_words(message: str) -> bool:
    without_placeholders = re.sub(r"<\w+>", "", normalise(message))
    return bool(re.search(r"[a-z]{3}", without_placeholders))


def _first_line(text: str) -> str:
    return text.partition("\n")[0].strip()


def _whole(text: str) -> str:
    """For a message that starts on a new line, and so has no first line to stand for it."""
    return " ".join(_APPENDED.split(text)[0].split())[:1000]


def _triton_message(text: str, cause: parse.Error | None) -> str:
    """Triton quotes the kernel, points at a line with a caret, and then says what is wrong."""
    found = re.search(r"^ *\^\n *(\S.*)", text, re.MULTILINE)
    while not found and cause:
        if "CompilationError" not in cause.exception:
            return cause.message[0]
        found, cause = re.search(r"^ *\^\n *(\S.*)", "\n".join(cause.message), re.MULTILINE), cause.cause
    return _REPR.sub(r"\2", found[1]) if found else "the kernel does not compile"
