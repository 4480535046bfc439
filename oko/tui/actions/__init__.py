"""The actions that call the service."""
