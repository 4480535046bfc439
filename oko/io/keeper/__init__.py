"""The keeper holds the agents' terminals open, so that they outlive the service."""
