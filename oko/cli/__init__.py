"""The command-line client. While a service runs, nothing here imports trio or attrs."""
