"""The actors, and the table of API methods that they serve."""
