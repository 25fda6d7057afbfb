"""What records, settings and stored files look like. No logic lives here."""
