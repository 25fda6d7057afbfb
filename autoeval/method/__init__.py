"""The steps of the method, each in a module of its name, and what they work on."""
