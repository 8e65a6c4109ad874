"""Serial compiled loops. They trust their input: the layers above validate it."""
