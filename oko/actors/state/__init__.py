"""Read-only views of the state that the actors publish."""
