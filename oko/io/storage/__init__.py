"""JSON documents, configuration, declarations and SQLite helpers."""
