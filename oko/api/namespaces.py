"""The attributes of a client: one for each namespace of operations."""

from oko.api.blockers import Blockers
from oko.api.defects import Defects
from oko.api.devices import Devices
from oko.api.fleet import Fleet
from oko.api.hooks import HooksOperations
from oko.api.hosts import Hosts
from oko.api.inbox import Inbox
from oko.api.instructions import Instructions
from oko.api.model import Model
from oko.api.notify import Notify
from oko.api.process_waits import Waits
from oko.api.progress import Reflection
from oko.api.rulings import Rulings
from oko.api.scorecard import Scorecard
from oko.api.service import Service
from oko.api.sessions import Sessions
from oko.api.tasks import Tasks
from oko.api.team import Team
from oko.api.usage import Usage
from oko.api.work import Work


class Namespaces[T]:
    def __init__(self, transport: T) -> None:
        self.blockers = Blockers(transport)
        self.defects = Defects(transport)
        self.devices = Devices(transport)
        self.fleet = Fleet(transport)
        self.hooks = HooksOperations(transport)
        self.hosts = Hosts(transport)
        self.inbox = Inbox(transport)
        self.instructions = Instructions(transport)
        self.model = Model(transport)
        self.notify = Notify(transport)
        self.reflection = Reflection(transport)
        self.rulings = Rulings(transport)
        self.scorecard = Scorecard(transport)
        self.service = Service(transport)
        self.sessions = Sessions(transport)
        self.tasks = Tasks(transport)
        self.team = Team(transport)
        self.usage = Usage(transport)
        self.waits = Waits(transport)
        self.work = Work(transport)
