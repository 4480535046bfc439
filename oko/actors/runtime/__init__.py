"""A small actor runtime on trio. It is independent of the agent domain."""

from oko.actors.runtime.actor import Actor, ActorDied, AskTimedOut, Ref, detached
from oko.actors.runtime.observable import DirtyKeySet, ObservableMap
from oko.actors.runtime.supervisor import ActorGroup, ActorStatistics, Backoff, Supervisor, open_supervisor
from oko.actors.runtime.synchronization import ConditionSignal, PriorityGate, WakeupTimer
from oko.actors.runtime.topic import Topic

__all__ = [
    "Actor",
    "ActorDied",
    "ActorGroup",
    "ActorStatistics",
    "AskTimedOut",
    "Backoff",
    "ConditionSignal",
    "DirtyKeySet",
    "ObservableMap",
    "PriorityGate",
    "Ref",
    "Supervisor",
    "Topic",
    "WakeupTimer",
    "detached",
    "open_supervisor",
]
