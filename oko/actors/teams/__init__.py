"""The executors that this machine's supervisors have on hosts."""
