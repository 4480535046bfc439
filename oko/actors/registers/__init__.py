"""The actors that write the registers."""

from attrs import frozen

from oko.actors.registers.launches import LaunchRegister
from oko.actors.registers.roles import RoleRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.registers.work import WorkRegister
from oko.actors.runtime import Ref

__all__ = ["LaunchRegister", "Registers", "RoleRegister", "WorkRegister"]


@frozen
class Registers:
    roles: Ref[RoleRegister]
    store: RegisterStore
    launches: Ref[LaunchRegister]
