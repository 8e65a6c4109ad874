"""Parameters, validation and fitted attributes. The arithmetic is in the layers below."""
