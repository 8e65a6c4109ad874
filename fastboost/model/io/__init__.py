"""The forms in which a model is kept: its state, and the file that holds one."""
