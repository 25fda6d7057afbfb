"""Loading a model, or calling one on a server. Judges and targets share these."""
