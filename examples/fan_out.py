"""Sends one instruction to three demo executors, and prints the proof of each delivery."""

from oko.client import Client
from oko.core.roles import RoleName

oko = Client()
supervisor = oko.sessions.start(harness="demo", cwd=".", role=RoleName.SUPERVISOR)
executors = [oko.sessions.start(harness="demo", cwd=".", supervisor=supervisor.name) for _ in range(3)]

report = oko.sessions.send(
    executors_of=supervisor.name, text="Fix the failing test", defect="new", submit=True
)

for sent_message in report.sent:
    print(sent_message.name, sent_message.delivery)
for failure in report.failed:
    print(failure.name, failure.delivery, failure.cause)

for agent in (*executors, supervisor):
    oko.sessions.end(agent.name)
