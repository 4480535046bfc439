"""pi's command lines and variables."""

from oko.harness.traits import ProcessTraits


class PiTraits(ProcessTraits):
    command = ("pi",)
    marker_variable = "PI_SESSION_ID"
    session_variables = frozenset({"PI_CODING_AGENT"})
    provider_files = (
        ("PI_CODING_AGENT_DIR", ".pi/agent", "models.json"),
        ("PI_CODING_AGENT_DIR", ".pi/agent", "auth.json"),
    )
