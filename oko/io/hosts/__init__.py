"""OpenSSH, the relay, and the files of hosts."""
