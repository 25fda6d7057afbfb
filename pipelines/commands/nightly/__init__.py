"""`nightly`: one folder that follows a live arena from night to night."""

from pipelines.commands.nightly.running import dry_run_nightly, nightly

__all__ = ["dry_run_nightly", "nightly"]
