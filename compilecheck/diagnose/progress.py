"""What a run tells the user while it works."""

from compilecheck.protocol.attempt import News
from compilecheck.report.model import Trial


class Progress:
    """Hears what a run is doing. This one stays silent."""

    def step(self, text: str, trials: int | None = None) -> None: ...

    def trial(self, trial: Trial) -> None: ...

    def news(self, news: News) -> None: ...

    def notice(self, text: str) -> None:
        """Something that the user should know before the work goes on."""

    def program(self, title: str, source: str) -> None:
        """Code that is about to run, and that the user did not write."""

    def agrees(self, question: str) -> bool:
        """No, if there is nobody to ask."""
        return False

    def found(self, text: str) -> None:
        """An answer that need not wait for the report."""
