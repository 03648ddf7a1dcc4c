"""Names the change for each real bug that a release fixed or brought in, and holds it against the public fix.

`python benchmarks/changes.py [CASE...] [--releases A,B,C] [--jobs N]` installs the releases that it needs. One that
is installed already can be given as `2.16.0=PATH`. It fails unless at least 70% of the searches name a change.
"""

import argparse
import contextlib
import itertools
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from compilecheck.diagnose import difference, versions
from compilecheck.diagnose.session import Session
from compilecheck.report.build import Run
from compilecheck.report.searches import Transition
from compilecheck.running.request import Request, Verdict
from compilecheck.search.answers import Answer
from compilecheck.settings import Settings

FOLDER = Path(__file__).parents[1] / "tests" / "cases"
RELEASES = "2.9.1,2.10.0,2.11.0,2.12.1,2.13.0,2.14.0,2.15.0,2.16.0"


@dataclass(frozen=True)
class Bug:
    case: str  # a script among the tests' cases, or a built-in target
    first: str  # the releases between which its result changes
    last: str
    public: int | None = None  # the pull request of PyTorch's that made the change, where one was found
    edits: str = ""  # a definition that its description points to (model-labelled)

    @property
    def target(self) -> str:
        return str(FOLDER / f"{self.case}.py") if "/" in self.case else self.case

    def changes_within(self, older: str, newer: str) -> bool:
        return Version(older) < Version(self.last) and Version(self.first) < Version(newer)


BUGS = [
    Bug("cumprod", "2.12.1", "2.13.0", 183653, "SIMDScheduling.can_fuse"),
    Bug("softmax", "2.10.0", "2.11.0", 174511, "_find_input_for_invalid_output"),
    Bug("cpu/depthwise_conv1d_len1_stride_assert", "2.9.1", "2.11.0"),
    Bug("cpu/attention_then_fft_stride_assert", "2.11.0", "2.12.1", 175731, "meta_fft_r2c"),
    Bug("cpu/conv_ifft_stride_assert", "2.11.0", "2.12.1", 175731, "meta_fft_r2c"),
    Bug("cpu/fold_permuted_patches_heap_abort", "2.11.0", "2.12.1"),
    Bug("cpu/lerp_bool_endpoints_decomp_error", "2.11.0", "2.12.1"),
    Bug("cpu/strided_slice_assign_vecmask_cpp_error", "2.11.0", "2.12.1"),
    Bug("cpu/decode_mask_closure_cpp_error", "2.12.1", "2.13.0"),
    Bug("cpu/floor_divide_int_min_sigfpe", "2.12.1", "2.13.0", 184497, "CppOverrides.floordiv"),
    Bug("cpu/area_upsample_dynamic_lowering", "2.13.0", "2.16.0", 185369, "_adaptive_avg_pool2d"),
    Bug("cpu/argmax_in_larger_graph", "2.14.0", "2.15.0", 195063, "_make_reduction_inner"),
    Bug("cpu/fold_permuted_patches_heap_abort", "2.13.0", "2.16.0"),
    Bug("cpu/index_put_accumulate_scalar_index_assert", "2.13.0", "2.16.0", 185325, "CppVecKernel.store"),
    Bug("cpu/int8_bmm_becomes_int64", "2.13.0", "2.16.0", 191324, "tuned_bmm"),
    Bug("cpu/softmax_indexed_mask_keyerror", "2.15.0", "2.16.0", 196639, "CppScheduling.codegen_outer_loop_node"),
    Bug("cpu/transposed_argmin_wrong_index", "2.14.0", "2.15.0", 195063, "_make_reduction_inner"),
    Bug("cuda/bool_max_index_wrong", "2.11.0", "2.12.1", 174076, "make_reduction"),
    Bug("cuda/scan_then_argmax", "2.12.1", "2.13.0", 183653, "SIMDScheduling.can_fuse"),
]
# These change in no release, in one or in several, so they run on each.
_UNDATED = [
    *(
        f"{path.parent.name}/{path.stem}"
        for name in ("cuda", "behaviour")
        for path in sorted(FOLDER.glob(f"{name}/*.py"))
    ),
    "blame/bf16_tie_count_zero",
    "blame/dtensor_unused_output_backward_error",
    "blame/inference_mode_view_error",
    "blame/latent_gradient_not_in_graph",
    "blame/pool_after_relu_one_pixel",
    "verdicts/bf16_rand_reaches_one",
    "verdicts/detached_twin_kills_grad",
    "verdicts/frozen_discarded_params_second_batch",
    "verdicts/memory_budget_dropout_wrong_grad",
]
BUGS += [Bug(case, "2.9.1", "2.16.0") for case in _UNDATED if all(case != bug.case for bug in BUGS)]


def searches(session: Session, bugs: list[Bug], builds: dict[str, Settings]) -> Iterator[tuple[Bug, Transition]]:
    for older, newer in itertools.pairwise(builds):
        with contextlib.ExitStack() as warm:
            for bug in (each for each in bugs if each.changes_within(older, newer)):
                target = session.read(bug.target, {}, ())
                places = [warm.enter_context(session.places.on(target, builds[name])) for name in (older, newer)]
                before, after = session.oracle.ask_all(Request(*each, each[0].point({})) for each in places)
                if not differ(before, after):
                    said = [": ".join(filter(None, [each.label, each.trial.reason])) for each in (before, after)]
                    print(f"{bug.case}: no change from {older} to {newer}: {', then '.join(said)}", flush=True)
                    continue
                transition = Transition(before=older, after=newer, change=versions.kind_of_change(before, after))
                difference.explain(session, (before, after), transition, None)
                yield bug, transition


def differ(before: Verdict, after: Verdict) -> bool:
    labels = set(versions.labels({0: before, 1: after}).values())
    return len(labels) == 2 and Answer.UNKNOWN not in labels


def named(transition: Transition) -> list[str]:
    return [each.name for each in transition.definitions if not each.helper] + [e.name for e in transition.packages]


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", help="Only those whose names hold one of these words.")
    parser.add_argument("--releases", default=RELEASES)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_intermixed_args()
    settings = Settings(jobs=options.jobs)
    builds = {
        version: replace(settings, python=path) if path else replace(settings, torch=version)
        for version, _, path in (each.partition("=") for each in options.releases.split(","))
    }
    bugs = [bug for bug in BUGS if not options.cases or any(word in bug.case for word in options.cases)]
    results = []
    with Session(Run("bisect"), settings) as session:
        for bug, found in searches(session, bugs, builds):
            answer = f"{', '.join(named(found))} ({found.held})" if found.held else found.unexplained or "compiled code"
            cost = f"{found.search_trials} trials, {found.search_seconds} s"
            print(f"{bug.case}: {found.change} in {found.after}: {answer}; {cost}", flush=True)
            results.append((bug, found))
    if not results:
        return 1
    answered = [(bug, found) for bug, found in results if found.held]
    both_ways = sum(found.held == "both" for _, found in answered)
    matches = [any(bug.edits == each.name for each in found.definitions) for bug, found in answered if bug.public]
    print(f"{len(answered)} of {len(results)} searches named a change, and {both_ways} of those hold both ways")
    print(f"{sum(matches)} of the {len(matches)} answers whose public change is known match it")
    print(f"The median search took {statistics.median(found.search_seconds or 0 for _, found in results):.0f} s")
    return int(len(answered) < 0.7 * len(results))


if __name__ == "__main__":
    sys.exit(main())
