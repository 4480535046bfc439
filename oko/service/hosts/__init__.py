"""Routes requests to hosts, and serves the links from other machines."""
