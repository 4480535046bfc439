"""Recording a send, and dispatching it to each terminal."""
