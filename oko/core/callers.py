"""The identity of a request's caller."""

from attrs import field, frozen

OPERATOR = "operator"


@frozen
class Caller:
    """The operator, or the agent to which the requesting process belongs."""

    terminal: str | None = None
    session: str | None = None
    marker: str = field(default="", eq=False)  # the inherited markers' names, if they are the only evidence
    device: str | None = None  # the id of the operator's browser, for a request from the dashboard

    @property
    def is_operator(self) -> bool:
        return self.terminal is None and self.session is None

    @property
    def name(self) -> str:
        """The identifier stored in records."""
        return self.session or self.terminal or OPERATOR

    def format_marker_hint(self) -> str:
        """A suffix for a refusal. Empty unless the caller was identified by `marker`."""
        if not self.marker:
            return ""
        return (
            f". This process counts as that session's because it inherited {self.marker}. If you are the "
            "operator, run the command in a new terminal window or login that no agent started"
        )
