"""The outside world: terminals, files, databases, processes and sockets."""
