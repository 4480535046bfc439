"""The service's use of a viewer's terminal."""

import os
import socket
import termios
import tty

from oko.actors.terminals.lease import TerminalLease


def test_a_lease_is_invalid_once_a_shell_has_restored_the_terminal_settings():
    master_fd, slave_fd = os.openpty()
    service_socket, client_socket = socket.socketpair()
    with open(master_fd, "rb", buffering=0) as master, open(slave_fd, "rb"), service_socket, client_socket:
        os.set_blocking(slave_fd, False)
        shell_settings = tty.setraw(slave_fd, termios.TCSANOW)
        lease = TerminalLease(slave_fd, service_socket.fileno())
        assert (lease.write_output(b"a"), master.read(1)) == (b"", b"a")

        termios.tcsetattr(slave_fd, termios.TCSANOW, shell_settings)

        assert lease.write_output(b"b") == b"b"
