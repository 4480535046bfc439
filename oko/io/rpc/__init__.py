"""The client connection, and the framing and authentication of each transport."""
