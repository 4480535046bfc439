"""The default budget, reread when `config.toml` changes."""

from oko.io.storage.config import Config, reload_config
from oko.io.system.files import read_file_signature
from oko.io.system.home import Home


class BudgetCache:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._file_signature: object = None
        self.default_budget: float | None = None  # US dollars

    def refresh_budget(self) -> bool:
        """Returns whether the file changed. A corrupt file leaves the budget unchanged."""
        file_signature = read_file_signature(self._home.get_path("config.toml"))
        if file_signature == self._file_signature:
            return False
        self._file_signature = file_signature
        self.default_budget = reload_config(self._home, Config(budget=self.default_budget)).budget
        return True
