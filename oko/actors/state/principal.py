"""What a caller may do to each agent."""

from attrs import frozen

from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.core.callers import Caller
from oko.core.delivery.records import NEW_DEFECT
from oko.core.delivery.undelivered import FailedDelivery
from oko.core.errors import Forbidden
from oko.core.roles import get_supervisor, is_peer_key
from oko.core.shell import quote_identifier


@frozen
class Principal:
    fleet: FleetState
    caller: Caller
    supervisors_answer: bool = False

    def can_control(self, target: ResolvedTarget) -> bool:
        caller = self.caller
        if caller.is_operator:
            return True
        if supervisor := get_supervisor(self.fleet.roles, target.session):
            return supervisor == caller.session
        launch = target.terminal.launch if target.terminal else None
        return launch is not None and (
            caller.name in (launch.started_by, launch.supervisor)
            or (caller.terminal or "") == launch.started_by_terminal
        )

    def can_send_to(self, target: ResolvedTarget) -> bool:
        supervisor = get_supervisor(self.fleet.roles, self.caller.session)
        return (supervisor is not None and target.session == supervisor) or self.can_control(target)

    def matches_caller_history(self, sender: str) -> bool:
        """Whether the caller is `sender`, possibly from before a `/clear`."""
        caller_terminal = self.fleet.terminals.get(self.caller.terminal or "")
        return sender == self.caller.name or (
            caller_terminal is not None and sender in caller_terminal.launch.left
        )

    def can_act_as(self, sender: str) -> bool:
        return self.caller.is_operator or self.matches_caller_history(sender)

    def require_control_of(self, target: ResolvedTarget) -> None:
        if not self.can_control(target):
            raise self.build_forbidden_error(
                f"drive {self.fleet.get_label(target.key)}: a session controls only its own executors "
                "and the sessions that it started"
            )

    def require_send_to(self, target: ResolvedTarget) -> None:
        if not self.can_send_to(target):
            self.require_control_of(target)

    def require_self_or_control(self, session: str) -> None:
        if not self.matches_caller_history(session):
            self.require_control_of(self.fleet.get_target(session))

    def require_own_terminal_or_control(self, terminal_id: str) -> None:
        """A session that the caller left at `/clear` is another agent once another terminal resumes it."""
        key = self.fleet.terminals[terminal_id].launch.key
        if terminal_id != self.caller.terminal and key != self.caller.name:
            self.require_control_of(self.fleet.get_target(key))

    def require_own_name(self, recorder: str, record_kind: str) -> None:
        """Checks `--by`: the operator may pass any `recorder`, and a session only itself."""
        if not self.caller.is_operator and recorder != self.caller.session:
            raise self.build_forbidden_error(
                f"record a {record_kind} in the name of {recorder}, but only with --by {self.caller.name}"
            )

    def build_forbidden_error(self, action: str) -> Forbidden:
        hint = self.caller.format_marker_hint()
        return Forbidden(
            f"session {self.fleet.get_label(self.caller.name)} may not {action}; ask the operator{hint}"
        )

    def format_retry(self, failed_delivery: FailedDelivery, label: str | None = None) -> str | None:
        """None if a retry could deliver the message twice, or if the caller may not run it.

        `label` overrides the target's identifier in the command.
        """
        if failed_delivery.is_launch_failure:
            return None
        fleet, address = self.fleet, failed_delivery.address
        is_running = (
            address is not None
            or is_peer_key(failed_delivery.target)
            or fleet.is_running(failed_delivery.target)
        )
        is_permitted = self.can_send_to if is_running else self.can_control
        if not (failed_delivery.is_retryable and is_permitted(fleet.get_target(failed_delivery.target))):
            return None
        defect = failed_delivery.defect or (
            NEW_DEFECT if get_supervisor(fleet.roles, failed_delivery.target) else None
        )
        address = None if failed_delivery.target in fleet.roles else address  # an executor has a label
        label = address or label or fleet.get_label(failed_delivery.target)
        verb = "send {} --submit" if is_running else "resume {}"
        flags = f" --defect {defect}" * bool(defect) + f" --text-of {failed_delivery.id}"
        if not is_running and fleet.get_target(failed_delivery.target).is_plain_program:
            name = quote_identifier(fleet.get_label(failed_delivery.target))
            return f"oko restart {name} && oko sessions send {name} --submit{flags}"
        return f"oko sessions {verb.format(quote_identifier(label))}{flags}"
