"""Push notifications through Apprise, which only a worker process imports."""
