"""The actor that owns the inbox, and its desktop and push notifications."""
