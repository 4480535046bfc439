"""The operating system: files, processes, git and service managers."""
