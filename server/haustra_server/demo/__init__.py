"""The rendered patients of `haustra demo`."""
