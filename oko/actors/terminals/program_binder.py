"""Gives a plain program its role and work. It has no session, so its terminal's id holds them."""

from attrs import evolve

from oko.actors.terminals.binder import SessionBinder


class ProgramBinder(SessionBinder):
    async def rebind_session(self) -> None:
        async with self._binding_lock:
            await self._retry_transfer(self._state.launch.id)
            self._state.is_bound = True
            if self._monitor.has_prompted and not (self._state.launch.was_bound or self.transfer_error):
                self._update_launch(evolve(self._state.launch, was_bound=True))
