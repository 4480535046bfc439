"""What model requests cost, and how full a context window is."""
