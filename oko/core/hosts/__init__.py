"""The rules of hosts: addresses, the link protocol, and the handling of their data."""
