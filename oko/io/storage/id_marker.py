"""The highest ids that `oko.db` has issued, stored outside it so that an older copy does not reissue them.

The ids are in the name of an empty file, such as `created/ids-D3-M12`. Copying a backup over the state
directory therefore adds the old ids, and cannot overwrite the new ones. A second such file, outside the
state directory, survives the replacement of that directory. The keeper imports this.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from oko.io.system.home import Home, open_private

_NAME_PREFIX = "ids-"


class IdMarker:
    """Best effort: a stale or lost file only protects fewer ids."""

    def __init__(self, home: Home) -> None:
        self._external_directory = os.path.join(home.user_home, ".local", "state", "oko")
        self._names_by_directory = {
            home.get_path("created"): set[str](),
            self._external_directory: set[str](),
        }
        self.last_ids: dict[str, int] = {}  # by the id's prefix; never decreases

    def load_ids(self) -> None:
        for directory, names in self._names_by_directory.items():
            names.clear()
            with suppress(OSError):
                names.update(name for name in os.listdir(directory) if name.startswith(_NAME_PREFIX))
            for prefix, number in re.findall(r"-([A-Z])([0-9]{1,15})\b", " ".join(names)):
                self._merge_ids({prefix: int(number)})

    def save_ids(self, last_ids: Mapping[str, int] = {}) -> None:
        """Writes only if the merged ids differ from the files as they were last loaded or saved."""
        self._merge_ids(last_ids)
        name = _NAME_PREFIX + "-".join(f"{prefix}{row}" for prefix, row in sorted(self.last_ids.items()))
        for directory, names in self._names_by_directory.items():
            if self.last_ids and names != {name}:
                with suppress(OSError):
                    # The keeper passes no `last_ids`, and must not recreate a home that was removed.
                    if last_ids and directory == self._external_directory and not names:
                        os.makedirs(directory, mode=0o700, exist_ok=True)
                    os.close(open_private(os.path.join(directory, name), os.O_CREAT | os.O_WRONLY))
                    self._names_by_directory[directory] = {name}
                    for stale_name in names - {name}:
                        os.unlink(os.path.join(directory, stale_name))

    def _merge_ids(self, last_ids: Mapping[str, int]) -> None:
        self.last_ids |= {
            prefix: row for prefix, row in last_ids.items() if row > self.last_ids.get(prefix, 0)
        }
