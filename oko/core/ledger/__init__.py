"""The operator's messages, and the rules and tasks among them."""
