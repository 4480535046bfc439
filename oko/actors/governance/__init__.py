"""Validation of a supervisor's messages to executors, and their settlement and attribution."""
