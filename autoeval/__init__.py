"""The method: read votes, judge responses, and place models on an Arena board."""
