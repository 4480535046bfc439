"""A handler class for each module of `oko.api`, and the components that several of them share."""
