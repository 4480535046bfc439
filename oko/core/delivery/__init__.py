"""Message delivery to an agent: states, records and reports."""
