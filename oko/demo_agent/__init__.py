"""A real terminal program with a real transcript, and a script in place of the model.

`oko/harness/demo/agent.py` runs it. It imports nothing else of Oko's, and few standard modules, so that a
hundred instances start quickly.
"""
