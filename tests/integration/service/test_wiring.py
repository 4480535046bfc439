from oko.api import OPERATIONS
from oko.io.system.home import Home
from oko.service.registry import HANDLERS_BY_OPERATION
from oko.service.wiring import Wiring


async def test_each_operation_has_a_method_on_its_groups_handlers(oko):
    async with Wiring.open(Home(str(oko.home))) as wiring:
        for name, operation in OPERATIONS.items():
            handlers = wiring.get_handlers(operation.group)

            assert HANDLERS_BY_OPERATION[name] in vars(type(handlers)).values(), name
    wiring.terminal_table.keeper.close()
