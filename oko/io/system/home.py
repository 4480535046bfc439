"""Oko's state directory. The thin CLI imports this, so paths are plain strings."""

import os

from oko.core.errors import Refusal


class Home:
    def __init__(self, user_home: str) -> None:
        self.user_home = user_home
        self.directory = os.path.join(user_home, ".oko")
        self.socket_path = self.get_path("oko.sock")
        self.keeper_socket_path = self.get_path("keeper.sock")

    @classmethod
    def from_environment(cls) -> Home:
        if not (user_home := os.environ.get("HOME")):
            raise Refusal(
                "HOME is not set, so the session roles file $HOME/.oko/session-roles.json has no place"
            )
        try:
            user_home.encode()
        except UnicodeEncodeError:
            raise Refusal(
                f"HOME is {user_home}, which is not text in this locale; set a locale in which it is, or "
                "set HOME to a symlink to it with an ASCII name"
            ) from None
        return cls(os.path.abspath(user_home))

    def get_path(self, *names: str) -> str:
        return os.path.join(self.directory, *names)

    def ensure_directory(self, *names: str) -> str:
        """Returns the path of a private directory, created if needed. Defaults to the state directory."""
        try:
            for depth in range(len(names) + 1):
                os.makedirs(self.get_path(*names[:depth]), mode=0o700, exist_ok=True)
        except OSError as error:
            raise Refusal(f"Oko cannot store its state in {self.directory}: {error}") from error
        return self.get_path(*names)


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`: only the user can access the files that it creates."""
    return os.open(path, flags | os.O_CLOEXEC, 0o600)
