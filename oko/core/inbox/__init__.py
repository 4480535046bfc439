"""The inbox: what needs a person, for every agent."""
