"""Discovery, incremental reading and watching of transcript files."""
