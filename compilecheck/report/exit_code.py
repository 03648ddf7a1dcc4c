"""The one function that turns what a command concluded into its exit code."""

from compilecheck import exits
from compilecheck.report.result import Conclusion

_EXPLAINING = ("bisect", "classify", "reduce", "triage")


def exit_code(action: str, conclusion: Conclusion, complete: bool) -> int:
    # A failure stands however little ran. Its absence takes the whole run.
    if conclusion == "unknown" or (conclusion == "nothing" and not complete):
        return exits.NO_VERDICT
    if action == "triage" and not complete:  # it asks several questions, and some are still open
        return exits.NO_VERDICT
    if action in _EXPLAINING:
        return exits.FOUND if conclusion == "found" else exits.NOTHING_TO_EXPLAIN
    return exits.FAILED if conclusion == "found" and action != "report" else exits.PASSED
