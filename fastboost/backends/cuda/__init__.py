"""Rows held on a GPU. Importing a module of it needs the `cuda` extra."""
