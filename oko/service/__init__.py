"""The service and its in-process form: wiring, request handlers and transports."""
