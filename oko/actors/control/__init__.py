"""The messages that Oko sends automatically: the control pass, and reports of finished work."""
