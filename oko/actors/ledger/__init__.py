"""The ledger's actors: they sweep and classify messages, cache the open tasks and publish the fleet."""
